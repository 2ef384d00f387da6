"""Our fit and transform on a device, beside scikit-learn's array API path and torch."""

import torch
from sklearn import config_context
from sklearn.preprocessing import StandardScaler

from sklearn_normkit import StandardizeStrategy

from measure import MIB, best_times, duration


def main(options):
    device = torch.device(options.device)
    on_gpu = device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        raise SystemExit("No CUDA device. --device cpu checks that the script works.")
    print(torch.cuda.get_device_name(device) if on_gpu else device, end="\n\n")
    X = 10 + 3 * torch.randn((int(4_000_000 * options.scale), 64), device=device)

    def waited(call):
        return lambda: (call(), on_gpu and torch.cuda.synchronize(device))

    def extra_mib(call):
        if not on_gpu:
            return "n/a"
        torch.cuda.reset_peak_memory_stats(device)
        result = call()
        kept = torch.cuda.memory_allocated(device)
        del result
        return f"{(torch.cuda.max_memory_allocated(device) - kept) / MIB:.0f}"

    with config_context(array_api_dispatch=True):
        ours, theirs = StandardizeStrategy().fit(X), StandardScaler().fit(X)
        close = {"rtol": 1e-3, "atol": 1e-3}
        torch.testing.assert_close(ours.transform(X), theirs.transform(X), **close)
        rows = {
            "Fit": {
                "ours": lambda: StandardizeStrategy().fit(X),
                "scikit-learn": lambda: StandardScaler().fit(X),
                "torch.var_mean": lambda: torch.var_mean(X, 0),
            },
            "Transform": {
                "ours": lambda: ours.transform(X),
                "scikit-learn": lambda: theirs.transform(X),
                "device copy": X.clone,
            },
        }
        print("| Workload | Ours | scikit-learn | Ratio (aim 2) | Limit | Device MiB |")
        print("|---|---|---|---|---|---|")
        for name, calls in rows.items():
            times = best_times({k: waited(c) for k, c in calls.items()}, options.rounds)
            (_, own), (_, peer), (limit, floor) = times.items()
            print(
                f"| {name} | {duration(own)} | {duration(peer)} | {peer / own:.1f} | "
                f"{limit}, {duration(floor)} | {extra_mib(calls['ours'])} |"
            )
