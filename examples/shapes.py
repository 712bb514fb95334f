"""Draw a small image folder of questions about shapes: python examples/shapes.py FOLDER"""

import json
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

COLORS = ["red", "green", "blue", "yellow", "purple", "brown"]


def main(folder: Path, count: int = 16) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng, rows = random.Random(0), []
    for number in range(count):
        image, color, circles = Image.new("RGB", (256, 256), "white"), rng.choice(COLORS), rng.randint(1, 9)
        for place in rng.sample(range(16), circles):
            ImageDraw.Draw(image).circle((32 + 64 * (place % 4), 32 + 64 * (place // 4)), 22, color)
        image.save(folder / f"{number}.png")
        question, answer = ("How many circles are there?", circles) if number % 2 else ("What color is drawn?", color)
        rows.append({"file_name": f"{number}.png", "question": question, "answer": str(answer)})
    (folder / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
