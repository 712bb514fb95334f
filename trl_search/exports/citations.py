"""The papers behind the methods, in the form that TRL's model cards take."""


def _paper(key: str, author: str, year: int, arxiv: str, title: str) -> dict[str, str]:
    fields = {
        "title": f"{{{title}}}",
        "author": f"{author} and others",
        "year": year,
        "eprint": arxiv,
        "archivePrefix": "arXiv",
    }
    body = "".join(f"    {name} = {{{value}}},\n" for name, value in fields.items())
    return {"title": title, "id": arxiv, "citation": f"@misc{{{key},\n{body}}}"}


PAPERS = {
    "fastmcts": _paper(
        "li2025fastmcts", "Li", 2025, "2502.11476", "FastMCTS: A Simple Sampling Strategy for Data Synthesis"
    ),
    "difficulty": _paper(
        "wang2025sota",
        "Wang",
        2025,
        "2504.07934",
        "SoTA with Less: MCTS-Guided Sample Selection for Data-Efficient Visual Reasoning Self-Improvement",
    ),
    "adastar": _paper(
        "koh2025adastar",
        "Koh",
        2025,
        "2505.16322",
        "AdaSTaR: Adaptive Data Sampling for Training Self-Taught Reasoners",
    ),
}
