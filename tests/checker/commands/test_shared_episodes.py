"""The specs of one command share their clean episodes and doubts only where those are the same."""

import reinproof
from reinproof.workers import Workers
from tests.checker.tasc.worlds import BALANCE, POLE, balancer


def test_a_second_spec_plays_again_only_what_it_changes(tmp_path, keys, monkeypatch):
    played, submit = [], Workers.submit

    def logged(self, function, *arguments):
        if (inner := getattr(function, "func", function)).__name__ == "_play":
            played.append(inner.__module__.rpartition(".")[2])
        return submit(self, function, *arguments)

    monkeypatch.setattr(Workers, "submit", logged)
    spec = tmp_path / "pole.rlspec"
    with reinproof.Checker(key=keys.private, workers=1) as checker:

        def check(weights=BALANCE, world=POLE, stages="", seed=0):
            balancer(tmp_path / "q.onnx", weights)
            spec.write_text(f"""(spec-version <1.0>) {world} (declare-perturbation observation linf per-step)
                (declare-policy {stages} (network q "q.onnx") (action argmax))
                (certify-safety (horizon 1) (seeds {seed}) (radius 0))""")
            played.clear()
            claim = checker.check(spec).claim
            return played.copy(), claim.clean_return > 100, claim.doubts

        assert check() == (["clean_return", "doubts"], True, ())
        assert check(seed=1) == ([], True, ())
        assert check(world=POLE.replace("0.08", "2")) == (["doubts"], True, ("never-met",))
        assert check(stages="(normalize [0, 0, 1, 0] [1, 1, 1, 1] 10)")[:2] == (
            ["clean_return", "doubts"],
            False,
        )
        assert check() == (["clean_return"], True, ())
        assert check(-BALANCE) == (["clean_return"], False, ())
