import re
from pathlib import Path


def test_the_pages_example_trains_the_module():
    page = (Path(__file__).parents[2] / "docs" / "bounds.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["module"][0].weight.grad.abs().sum() > 0
