import json

import numpy as np
import pytest
from nncore_target_cortex_m.chips import CHIPS
from support.small_models import command

import nncore
from nncore import api, testing
from nncore.driver import hooks
from nncore.errors import UsageError
from nncore.output.report.summary import figures

NAMES = {
    "cortex-m0plus": "stm32f030 STM32F072RB nrf51822 ATSAMD21G18A STM32WB09 stm32wl33 stm32wl55jc-cm0plus Cortex-M0+",
    "cortex-m3": "STM32F103C8T6 stm32f103re ATSAM3X8E",
    "cortex-m4": "apollo3 Apollo3-Blue STM32F407VGT6 stm32h747xi-m4 stm32wb55rg R7FA4M1AB3CFM ra6m3 PSoC_6 "
    "CY8C624ABZI-S2D44 EFR32MG12P332F1024 efr32bg1p",
    "cortex-m4-nofpu": "nrf52805 nRF52810 nrf52820 STM32WLE5JC stm32wl55",
    "cortex-m7": "MIMXRT1062DVL6A i.MX_RT1062 stm32h747xi teensy4.1",
    "cortex-m23": "ra2a1 R7FA0E107",
    "cortex-m33": "nrf5340 nrf5340-cpuapp nrf9151 RP2354A STM32WBA55CG stm32u385 ra6m5 ra4m2 EFR32MG24B310",
    "cortex-m33-nodsp": "nrf5340-cpunet nrf5340_network lpc55s69-cpu1",
    "cortex-m55": "apollo330 apollo330P stm32n657",
    "cortex-m85": "RA8M1 R7FA8D1BH",
    "rv32imc": "rp2350-riscv rp2354b-hazard3 raspberry-pi-pico-2-riscv",
}


@pytest.mark.parametrize(("core", "name"), [(core, name) for core, names in NAMES.items() for name in names.split()])
def test_a_name_gets_the_core_that_its_maker_states(core, name):
    if core not in hooks.registry().targets:
        pytest.skip(f"needs {core}")
    target = hooks.find_target(name)
    assert (target.name if target.chip.typical else target.chip.core) == core


@pytest.mark.parametrize("name", ["stm32", "stm32w", "stm32mp257", "stm32c5", "nrf52", "ra6", "efr32", "apollo2"])
def test_a_family_of_several_cores_and_an_unknown_chip_get_none(name):
    with pytest.raises(UsageError, match="name its core") as refusal:
        hooks.find_target(name)
    assert name in ("stm32w", "apollo2") or "did you mean" not in str(refusal.value)


def test_a_chip_names_its_core_even_without_the_plugin(monkeypatch):
    monkeypatch.setattr(hooks.registry(), "chips", {})
    assert {name: hooks.find_target(name).name for name in CHIPS} == {name: chip.core for name, chip in CHIPS.items()}


def test_a_bare_core_is_tuned_for_a_chip_but_reports_no_waits():
    assert hooks.find_target("cortex-m4").chip.flash.waits == CHIPS["stm32l4r5"].flash.waits
    model = testing.problem("conv", 0, "int8", 2)
    core, chip = (testing.check(model, name) for name in ("cortex-m4", "stm32l4r5"))
    assert (core.chip, core.milliseconds, core.code_waits) == (None, None, None)
    assert chip.code_waits > 0 and chip.data_waits > 0
    assert chip.cycles == core.cycles + chip.code_waits + chip.data_waits
    assert chip.milliseconds == pytest.approx(chip.cycles / 120_000, abs=1e-6)
    assert chip.waiting_share == pytest.approx(1 - core.cycles / chip.cycles, abs=1e-4)
    assert "ms at 120 MHz (modelled)" in dict(figures(chip))["time"]


def test_an_unknown_flash_gives_a_lower_bound():
    report = testing.check(testing.problem("add", 0, "int8"), "nrf52840")
    assert report.waiting_share is None and dict(figures(report))["time"].startswith("at least ")


def dense(inputs, outputs):
    b = api.Builder()
    weights = np.random.default_rng(0).normal(size=(inputs, outputs)).astype(np.float32)
    return b.finish(b.matmul(b.input("x", np.float32, [1, inputs]), b.constant(weights)))


@pytest.mark.parametrize(
    ("memories", "told"),
    [
        ('ram = "64k"\nflash = "64k"', []),
        ('ram = "1k"\nflash = "4k"', ["of RAM, and the chip has 1,024", "of flash, and the chip has 4,096"]),
        ('ram = { a = "1k", b = "1k", c = "1k", d = "1k" }', ["largest RAM has 1,024"]),
    ],
)
def test_what_does_not_fit_is_said_and_still_written(memories, told, tmp_path):
    (tmp_path / "my board.toml").write_text(f'version = 1\ncore = "cortex-m4"\n{memories}\n')
    report = nncore.deploy(dense(400, 8), tmp_path / "my board.toml", tmp_path / "out", verify=False)
    said = [text for label, text in figures(report) if label == "DOES NOT FIT"]
    assert len(said) == len(told) and all(part in text for part, text in zip(told, said, strict=True))
    assert json.loads((tmp_path / "out/report.json").read_text())["target"] == "my-board"


def test_the_chips_are_listed(capsys):
    listed = json.loads(command(capsys, "targets", "--json").out)
    chips = {chip["name"]: chip for row in listed if row["name"] == "cortex-m4" for chip in row["chips"]}
    assert chips["stm32f407"]["ram_bytes"] == 192 * 1024
    of_chips, of_cores = command(capsys, "targets", "--boards").out.split("only the core is known")
    assert "stm32l4r5-single-bank" in of_chips and "stm32g4*" in of_cores and "nrf52840*" not in of_cores
