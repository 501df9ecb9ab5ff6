import pytest

from tests.c.toolchain import run
from tests.fuzz.run import HERE, TARGETS, fuzzing_build, prepare


@pytest.mark.parametrize("configuration", ["plain", "asan"])
@pytest.mark.parametrize("target", TARGETS, ids=lambda path: path.stem)
def test_corpus_replays(target, configuration, build):
    corpus = target.with_suffix(".hex").read_text()
    output = run(*build(configuration).program(target, HERE / "replay.c"), input=corpus)
    assert corpus and output == f"{len(corpus.split())} inputs\n"


def test_libfuzzer_drives_each_target(tmp_path):
    build = fuzzing_build(tmp_path)
    if build.problem:
        pytest.skip(f"clang and its sanitizers are needed: {build.problem}")
    for target in TARGETS:
        command, corpus = prepare(build, target)
        assert "Done 1000 runs" in run(*command, "-seed=1", "-runs=1000", corpus)
