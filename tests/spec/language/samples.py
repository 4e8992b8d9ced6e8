"""Valid inputs that between them use every form of both languages."""

SAFETY = """(spec-version <1.0>)
; A comment.
(declare-environment "highway-fast-v0"
  (option "config.vehicles_count" 20)
  (option "config.action.target_speeds" [20, 25.5, [true, "x"]])
  (declare-state crashed Bool [] "crashed")
  (declare-state speed Real [] "vehicle.speed"))
(declare-policy (scale 1/255) (network q "models/q.onnx" (output "scores")) (action argmax))
(declare-network q (declare-input X float32 [1, 25]) (declare-output Y Real [1, 5] "scores"))
(declare-unsafe (or crashed (> speed 35)))
(declare-perturbation observation linf per-step clipped)
(certify-safety (horizon 5) (seeds 0 1 2) (radius 0.002) (search-up-to 0.1))
"""

_CARTPOLE = """(spec-version <1.0>)
(declare-environment "CartPole-v1" (declare-state S Real [4] "state"))
"""

SAMPLED_STARTS = f"""{_CARTPOLE}(declare-policy
  (normalize [0, 0.5, 0, 0] 2 10) (network q "q.onnx") (action argmax))
(declare-unsafe (and (not (<= (abs S[0]) 2.4)) (!= (/ (- S[1]) 2) (* 3 (+ S[2] 1)))))
(declare-perturbation observation l2 per-step)
(certify-safety (horizon 20) (sample-starts 100) (confidence 0.99) (at-least 0.9) (radius 0.01) (seed 7))
"""

MEDIAN = f"""{_CARTPOLE}(declare-policy
  (history 2 (pad first)) (gaussian-noise 0.25) (network g "g.onnx") (median 101)
  (network q "q.onnx") (action argmax))
(declare-unsafe (> S[2] 0.2))
(declare-perturbation observation l2 per-step)
(certify-safety (horizon 5) (seeds 3) (search-up-to 1) (samples 10000) (confidence 0.99) (risk 1e-3))
"""

REWARD = f"""{_CARTPOLE}(declare-policy (gaussian-noise 0.2) (history 5 (pad first))
  (network q "q.onnx") (action argmax))
(declare-perturbation observation l2 per-episode)
(certify-reward (horizon 200) (return-range 0 200) (episodes 10000) (confidence 0.99)
  (radius 0.2) (at-least 150))
"""

ACTIONS = f"""{_CARTPOLE}(declare-policy
  (history 3 (pad first) with-actions) (network q "q.onnx") (action argmax) (random-action 0.2))
(declare-perturbation action l0 per-episode)
(certify-reward (horizon 50) (return (never (> S[2] 0.2))) (episodes 1000) (confidence 0.95)
  (radius 3) (at-least 0.4) (divergence renyi) (discount 1) (seed 5))
"""

SPECS = (SAFETY, SAMPLED_STARTS, MEDIAN, REWARD, ACTIONS)

VNNLIB_1 = """; VNN-LIB 1.0
(declare-const X_0 Real) (declare-const X_1 Real)
(declare-const Y_0 Real) (declare-const Y_1 Real)
(assert (>= X_0 -0.5)) (assert (<= X_0 0.1))
(assert (or (and (> X_1 (- 1)) (< X_1 0)) (= X_1 2)))
(assert (or (<= Y_0 Y_1) (not (< Y_1 1e-3))))
"""

VNNLIB_2 = """(vnnlib-version <2.0>)
(declare-network f (declare-input X float32 [1, 2]) (declare-output Y float32 [2]))
(assert (and (>= X[0, 0] 0.0) (<= (* 2.0 X[0, 0]) 1.0) (== X[0, 1] 0.25)))
(assert (!= (+ (* 0.1 Y[0]) (- Y[1])) (/ Y[1] 3)))
"""

QUERIES = (VNNLIB_1, VNNLIB_2)
