import pytest

import hierisk as hr
from hierisk.constraints import Linear
from hierisk.io.linear import parse_linear, read_linear

H = hr.Hierarchy.from_edges([], nodes=["a", "gps-watch", "red wine", "x + y", "01"])


@pytest.mark.parametrize(
    ("text", "coefficients", "low", "high"),
    [
        ("a<=1", {"a": 1}, None, 1),
        (
            "-a + 2.5 * gps-watch - red wine >= -1",
            {"a": -1, "gps-watch": 2.5, "red wine": -1},
            -1,
            None,
        ),
        ('1 <= "x + y" + 01 <= 2', {"x + y": 1, "01": 1}, 1, 2),
        ("a + a - 3*01 == 0", {"a": 2, "01": -3}, 0, 0),
    ],
)
def test_forms(text, coefficients, low, high):
    assert parse_linear(text, H, "here") == Linear(coefficients, low, high)


@pytest.mark.parametrize(
    "text", ["a", "a < 1", "<= 1", "2 <= a <= 1", "0 <= a >= 1", "a + b = 1", "a + = 1"]
)
def test_a_bad_rule_names_its_line(tmp_path, text):
    (tmp_path / "rules").write_text(f"a <= 1\n{text}\n")
    with pytest.raises(hr.HieriskError, match="line 2"):
        read_linear(str(tmp_path / "rules"), H)
