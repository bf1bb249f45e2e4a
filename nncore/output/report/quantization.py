"""Says what quantisation cost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nncore.output.report.text import NAME_WIDTH, count, print_table, printable, shortened

_MOST_NAMES = 6


def describe_quantization(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Lines for a summary, each with its title."""
    samples = count(facts["calibration_samples"], "sample")
    yield "quantised", f"{facts['activations']} activations and {facts['weights']} weights, calibrated on {samples}"
    measured = count(facts["measured_samples"], "held-out sample" if facts["held_out"] else "calibration sample")
    worst_first = sorted(facts["outputs"], key=lambda output: _worst_part(output)["snr"])
    yield "error", f"SNR {_listed(list(map(_ratios, worst_first)))} against the float model, on {measured}"
    deciding = sorted((x for x in facts["outputs"] if "agreement" in x), key=lambda output: output["agreement"])
    if deciding:
        shares = _listed([f"{output['agreement']:.1f}% for {output['name']!r}" for output in deciding])
        yield "decisions", f"{shares} are those of the float model"
    if "accuracy" in facts:
        yield "accuracy", f"{facts['accuracy']:.2f}%, and {facts['float_accuracy']:.2f}% in float, on {measured}"
    if facts["raised"]:
        yield "raised", _listed([f"{_quoted(each['name'])} to {each['to']}" for each in facts["raised"]])
    if "raising" in facts:
        yield "its cost", _raising(facts["raising"], facts["floor"])
    for reason in dict.fromkeys(each["reason"] for each in facts.get("exempt", ())):
        names = [_quoted(each["name"]) for each in facts["exempt"] if each["reason"] == reason]
        yield "no grid", f"{_listed(names)}: {reason}"
    if facts["float_layers"]:
        yield "in float", _listed(list(map(_quoted, facts["float_layers"])))


def _worst_part(output: Mapping[str, Any]) -> Any:
    return output.get("worst_part", {"name": "", "snr": output["snr"]})


def _ratios(output: Mapping[str, Any]) -> str:
    whole, part = f"{output['snr']:.1f} dB for {output['name']!r}", _worst_part(output)
    return whole if part["snr"] > output["snr"] - 1 else f"{whole} ({part['snr']:.1f} dB in {part['name']})"


def _raising(raising: Mapping[str, Any], floor: Mapping[str, Any]) -> str:
    aims = [f"{floor['snr']:g} dB (from {raising['snr_before']:z.1f} dB)"] if floor["snr"] else []
    aims += [f"accuracy within {floor['accuracy_loss']:g}%"] if floor["accuracy_loss"] is not None else []
    time = f"{raising['time_ratio']:.2f} times the time (estimated for {raising['priced_for'] or 'a scalar core'})"
    weights = f" and {raising['added_weight_bytes']:,} more bytes of weights" if raising["added_weight_bytes"] else ""
    return f"{time}{weights}, to reach {' and '.join(aims)}; --min-snr DB sets the floor"


def _quoted(name: str) -> str:
    return repr(shortened(name, NAME_WIDTH))


def _listed(items: Sequence[str]) -> str:
    more = len(items) - _MOST_NAMES
    return ", ".join(items[:_MOST_NAMES]) + f" and {more} more" * (more > 0)


def print_layer_errors(facts: Mapping[str, Any]) -> None:
    heads = ["layer", "operator", "type", "SNR against float", "its own rounding alone"]
    rows = [
        [layer["name"], layer["operator"], layer["dtype"], f"{layer['snr']:.1f} dB", f"{layer['grid_snr']:.1f} dB"]
        for layer in facts["layers"]
    ]
    print_table(heads, rows, right=heads[3:], names="layer")
    print("", *(f"{title}: {printable(text)}" for title, text in describe_quantization(facts)), "", sep="\n")


def print_remarks(quantization: dict[str, Any] | None, notes: Sequence[str]) -> None:
    """What quantising cost, and what was assumed."""
    facts = describe_quantization(quantization) if quantization else []
    for label, text in [*facts, *(("note", note) for note in notes)]:
        print(f"  {label}: {printable(text)}")
