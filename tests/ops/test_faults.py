"""Each planted fault fails its check and is named; the honest kernels beside them pass."""

import shlex

import pytest

HONEST = ["fast_math", "two_pass_variance", "erf_gelu", "online_softmax", "f32_angles", "tolerated"]
EXACT = ["wide_products", "one_type"]
FAULTS = {
    "f16_sums": "y is wrong",
    "tf32_inputs": "y is wrong",
    "one_of_8192_dropped": "I=8192",
    "one_nan": "The worst is y[200]",
    "reads_past_the_end": "ends where mapped memory ends",
    "writes_before_the_start": "8 bytes before the start of y",
    "assumes_alignment": "no more aligned than `where` asks",
    "remembers_by_address": "state shared by two callers",
    "unset_scratch": "unset memory",
    "scratch_overrun": "past the end of scratch",
    "hang": "did not return within 1 s",
    "exits": "giving up",
    "no_eps": "y is wrong",
    "built_in_eps": "y is wrong",
    "n_minus_one": "y is wrong",
    "tanh_gelu": "y is wrong",
    "mask_off_by_one": "y is wrong",
    "maximum_from_zero": "scale 100",
    "understates_its_needs": "I=96",
    "loose": "zeros would pass for y",
    "impossible": "nothing was checked",
    "unchecked_type": "no case with W=i8",
    "tests_one_alignment": "only y no more aligned",
    "four_threads_at_most": "67 threads",
    "wrong_at_six": "O=6 ",
    "changes_rounding": "another rounding",
    "last_of_ties": "with ties",
    "divides_by_zero": "rows of zeros",
    "swapped_flags": "y is wrong",
    "rolls_by_one": "y is wrong",
    "narrow_products": "bits",
    "oracle_overflows": "the oracle overflows",
    "ignores_stream": "default stream",
}


@pytest.fixture(scope="module")
def results(kernels):
    labels = {name: f"//faults:{name}_test" for name in [*HONEST, *EXACT, *FAULTS]}
    tests = kernels.json("test", "--config=emulate", *labels.values(), code=3)["tests"]
    return {name: tests[label] for name, label in labels.items()}


def test_honest_kernels_pass_with_room_to_spare(results):
    for name in HONEST:
        assert results[name]["status"] == "passed", results[name]
        assert 0 < results[name]["worst"] < 0.9, name
    for name in EXACT:
        assert results[name]["status"] == "passed", results[name]


def test_every_fault_is_caught_and_shown(results):
    for name, text in FAULTS.items():
        assert results[name]["status"] == "failed", name
        assert text in results[name]["reason"], name


def test_the_printed_command_repeats_the_failure(kernels, results):
    plain = ["one_nan", "built_in_eps", "understates_its_needs", "reads_past_the_end"]
    for name in [*plain, "tests_one_alignment", "divides_by_zero"]:
        reason = results[name]["reason"]
        program, *arguments = shlex.split(reason.partition("repeat: ")[2])
        assert program == "kforge"
        shell = {"OPENBLAS_CORETYPE": "Nehalem"}  # which rounds as no build does
        (again,) = kernels.json(*arguments, code=3, cwd="faults", env=shell)["tests"].values()
        assert again["reason"].partition("repeat:")[0] == reason.partition("repeat:")[0]
