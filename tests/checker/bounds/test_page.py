import re

from testkit.folders import ROOT


def test_the_pages_example_trains_the_module():
    page = (ROOT / "docs" / "bounds.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["module"][0].weight.grad.abs().sum() > 0
