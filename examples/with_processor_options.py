"""Save a vision-language model with other processor options, for tools that cannot be given any.

python examples/with_processor_options.py MODEL FOLDER '{"max_pixels": 802816}'
"""

import json
import sys

from transformers import AutoModelForImageTextToText, AutoProcessor

if __name__ == "__main__":
    model, folder, options = sys.argv[1:]
    AutoModelForImageTextToText.from_pretrained(model).save_pretrained(folder)
    AutoProcessor.from_pretrained(model, **json.loads(options)).save_pretrained(folder)
