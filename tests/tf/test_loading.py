"""Versions, warming up, checkpoints, custom ops, damage, and the command that shows a model."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfptr
from tfptr import tf
from tfptr.tf.__main__ import main


@pytest.fixture
def copy(models, tmp_path):
    return lambda name, to="copy": shutil.copytree(models / name, tmp_path / to)


def count_of(model):
    return model.signatures["read"]()["count"].tolist()


# ---- Versions, forms and warming up ----


def test_the_newest_version_is_loaded_unless_one_is_named(copy, tmp_path):
    copy("counter", "0009"), copy("wider_counter", "10"), copy("defaults", "latest")
    copy("defaults", "\u0669\u0669")  # 99, in Arabic digits
    (tmp_path / "11").mkdir()  # still being copied
    newest = tf.load_saved_model(tmp_path)
    assert (newest.version, newest.path, count_of(newest)) == (10, str(tmp_path / "10"), [0] * 3)
    for version in 9, np.int64(9), "9", "0009":
        assert count_of(tf.load_saved_model(tmp_path, version=version)) == [0, 0]
    assert tf.load_saved_model(tmp_path / "10").version is None
    with pytest.raises(tf.ModelNotFoundError, match=r"no version 11 in .*; it has 9, 10$"):
        tf.load_saved_model(tmp_path, version=11)
    with pytest.raises(tf.ModelNotFoundError, match="no numbered folders"):
        tf.load_saved_model(tmp_path / "10", version=3)
    with pytest.raises(tfptr.ArgumentError, match="omit it for the newest"):
        tf.load_saved_model(tmp_path, version="latest")
    shutil.copy(tmp_path / "10" / "saved_model.pb", tmp_path / "11")
    with pytest.raises(tf.NotFoundError, match=r"11/variables.*version=10 loads it"):
        tf.load_saved_model(tmp_path)


@pytest.mark.parametrize("name", ["v[1]", "a*b?", "back\\slash", "not utf-8 \udcff"])
def test_a_model_loads_from_any_folder(copy, name):
    with tf.load_saved_model(copy("main", name)) as model:
        assert model.signatures["look_up"](words=["two"])["ids"] == [2]
        model.save_variables(f"{model.path}/{name}")
        model.restore_variables(f"{model.path}/{name}")


def test_a_model_in_text_form(models):
    assert tf.load_saved_model(models / "counter_as_text")()["count"].tolist() == [0] * 3


def test_no_tags_and_no_shape(models):
    for tags in (), "", None:
        model = tf.load_saved_model(models / "hub", tags)
    assert model.signatures["default"].inputs["words"].shape == (None,)
    with pytest.raises(tf.InputError, match=r"must have the shape \[\?\], not \[1, 1\]"):
        model(words=[["oak"]])


def test_warming_up_runs_each_example_once(models):
    examples = [{"x": 1}, ("read", {}), ("serving_default", {"x": 10})]
    assert count_of(tf.load_saved_model(models / "counter", warmup=examples)) == [11, 11]
    assert count_of(tf.load_saved_model(models / "counter", warmup={"x": 2})) == [2, 2]
    assert count_of(tf.load_saved_model(models / "counter", warmup=examples[2])) == [10, 10]
    with pytest.raises(tf.InputError, match=r"warmup\[1\]: there is no input 'z'"):
        tf.load_saved_model(models / "counter", warmup=[{"x": 1}, {"z": 1}])
    with pytest.raises(tf.UnknownNameError, match="no signature 'raed'"):
        tf.load_saved_model(models / "counter", warmup=[("raed", {})])
    with pytest.raises(tfptr.ArgumentTypeError, match="a dict of inputs"):
        tf.load_saved_model(models / "counter", warmup=[1.0])


# ---- Checkpoints ----


def test_variables_are_saved_and_restored(copy, tmp_path):
    model = tf.load_saved_model(copy("counter"))
    model(x=1)
    model.save_variables(tmp_path / "new" / "step-1")
    model(x=1)
    model.save_variables(model.path)
    for ending in "", ".index", ".data-00000-of-00001":
        model(x=5)
        model.restore_variables(tmp_path / "new" / f"step-1{ending}")
        assert count_of(model) == [1, 1]
    with pytest.raises(tf.NotFoundError, match=r"the checkpoints in .*new' are 'step-1'"):
        model.restore_variables(tmp_path / "new")
    assert count_of(tf.load_saved_model(model.path)) == [2, 2]


def test_a_folder_of_versions_is_restored_from_and_never_saved_to(copy, tmp_path):
    copy("counter", "1"), copy("counter", "2")
    model = tf.load_saved_model(tmp_path, version=1, warmup={"x": 3})
    with pytest.raises(tfptr.ArgumentError, match=r"numbered versions.*model\.path"):
        model.save_variables(tmp_path)
    model.save_variables(tmp_path / "2")
    model(x=1)
    model.restore_variables(tmp_path)
    assert count_of(model) == [3, 3]
    assert not (tmp_path / "variables").exists()


@pytest.mark.parametrize("other", ["main", "wider_counter"])
def test_another_models_variables_are_not_overwritten(models, copy, other):
    model, folder = tf.load_saved_model(models / "counter"), copy(other)
    for path in folder, folder / "variables", folder / "variables" / "variables":
        with pytest.raises(tf.StatusError, match="those of another model"):
            model.save_variables(path)
    with pytest.raises(tfptr.ArgumentError, match="is empty"):
        model.save_variables("")
    tf.load_saved_model(folder)


def test_saves_and_restores_of_one_path_take_turns(models, tmp_path):
    model, path = tf.load_saved_model(models / "counter", warmup={"x": 1}), tmp_path / "step"
    model.save_variables(path)
    with ThreadPoolExecutor(4) as pool:
        calls = [model.save_variables, model.save_variables, model.restore_variables] * 40
        list(pool.map(lambda call: call(path), calls))
    assert count_of(model) == [1, 1]


def test_only_the_variable_that_may_change_its_shape_does(models, copy, tmp_path):
    model = tf.load_saved_model(folder := copy("growing"), warmup={"x": [1, 2]})
    model.save_variables(folder)
    assert tf.load_saved_model(folder)(x=[3])["seen"].tolist() == [0, 1, 2, 3]
    model.restore_variables(models / "growing")
    assert model(x=[])["seen"].tolist() == [0]
    wrong = r"parts/a\.Sb\.\.c/.* has the shape \[3\], and the model's \[2\]"
    with pytest.raises(tf.InvalidArgumentError, match=wrong):
        model.restore_variables(models / "wider_growing")
    shutil.copytree(
        models / "wider_growing" / "variables", folder / "variables", dirs_exist_ok=True
    )
    with pytest.raises(tf.InvalidArgumentError, match=wrong):
        tf.load_saved_model(folder)


def test_variables_of_tensorflow_1(models, tmp_path):
    model = tf.load_saved_model(models / "v1", "serve, train")
    model.signatures["train"]()
    model.save_variables(tmp_path)
    model.restore_variables(model.path)
    assert model.signatures["scale"](x=1)["y"] == 1
    model.restore_variables(tmp_path)
    assert model.signatures["scale"](x=1)["y"] == 2


def test_a_module_with_no_saver_gets_one(copy):
    module = tf.load_saved_model(folder := copy("hub"))
    shutil.rmtree(folder / "variables")
    module.save_variables(folder)
    words = ["oak", "elm"]
    assert (tf.load_saved_model(folder)(words)["vectors"] == module(words)["vectors"]).all()


def test_a_wrong_checkpoint_changes_nothing(models, tmp_path):
    model = tf.load_saved_model(models / "counter", warmup={"x": 4})
    for path, message in [
        (tmp_path / "absent", "no file .*absent.index"),
        (models / "wider_counter", r"has the shape \[3\], and the model's \[2\]"),
        (models / "defaults", "count.* not found in checkpoint"),
    ]:
        with pytest.raises(tf.StatusError, match=message):
            model.restore_variables(path)
        assert count_of(model) == [4, 4]


# ---- Custom ops: each in a new process, since a library stays loaded ----


@pytest.mark.parametrize("library", ["{}/custom_op.so", "{}", "Some-Ops"])
def test_custom_ops(run_child, models, tmp_path, library):
    package = shutil.copytree(models / "ops", tmp_path / "some_ops" / "native").parent
    (package / "__init__.py").write_text("raise SystemExit('imported')")
    (package / "helper.so").write_text("not a library of ops")
    script = """
    import sys
    from tfptr import tf

    model, library, sys.path[:0] = sys.argv[1], sys.argv[2], sys.argv[3:]
    for use in lambda: tf.load_saved_model(model), lambda: tf.execute("PassThrough", 1.0):
        try:
            use()
        except LookupError as error:
            print("no op 'PassThrough'" in str(error) and str(error).endswith("op_libraries="))
    print(tf.load_saved_model(model, op_libraries=library)(x=[3])["y"])
    tf.load_op_library(library)
    print(tf.execute("PassThrough", 1.0).numpy(), "tensorflow" in sys.modules)
    """
    output = run_child(script, models / "custom", library.format(models / "ops"), tmp_path)
    assert output.split() == ["True", "True", "[4.]", "1.0", "False"]


def test_a_python_function_is_explained(graph, session):
    calling = graph.add_operation("PyFunc", [graph["x"]], token="f", Tout=[np.float32])
    with pytest.raises(tf.StatusError, match="cannot run a py_function"):
        session.run(calling, {"x": 1})


def test_a_wrong_op_library_is_explained(tmp_path):
    (tmp_path / "text.so").write_text("text")
    for library, message in [
        ("absent_package", "neither a file nor an installed package"),
        (tmp_path / "absent.so", "neither a file"),
        (tmp_path / "text.so", "cannot load the op library .*text.so"),
        ("json", "no library of ops in .*json"),
    ]:
        with pytest.raises(tf.LibraryNotFoundError, match=message):
            tf.load_op_library(library)


# ---- Damage ----


@pytest.mark.parametrize("keep", [None, 0, 0.5])
@pytest.mark.parametrize(
    "file", ["saved_model.pb", "variables/variables.index", "variables/variables.data*"]
)
def test_a_missing_or_cut_file_is_named(copy, file, keep):
    [path] = (folder := copy("counter")).glob(file)
    data = path.read_bytes()
    path.unlink()
    if keep is not None:
        path.write_bytes(data[: int(len(data) * keep / 10)])
    with pytest.raises(tfptr.Error, match=file.partition(".")[0]):
        tf.load_saved_model(folder)


def test_a_missing_or_empty_asset_is_named(copy):
    ((folder := copy("main")) / "assets" / "vocabulary.txt").write_bytes(b"")
    with pytest.raises(tf.StatusError, match=r"assets/vocabulary\.txt"):
        tf.load_saved_model(folder)
    shutil.rmtree(folder / "assets")
    with pytest.raises(tf.NotFoundError, match=r"assets/vocabulary\.txt"):
        tf.load_saved_model(folder)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"\n\x17SaveV2/shape_and_slices", b"\x1a\x17SaveV2/shape_and_slices", "does not have"),
        (b"\x12\x05AddV2", b"\x12\x05AddV9", "AddV9"),
        (b"add:z:0", b"add:y:0", "'add:y:0'"),
        (b"/device:GPU:5", b"/devise:GPU:5", "not the name of a device"),
        (b"/device:GPU:5", b"/device8GPU:5", "not the name of a device"),
        (b"_input_shapes", b"_input_shaqes", "misspelt"),
        (b"put_shapes\x12\x08\n\x06:\x04", b"put_shapes\x12\x08\n\x06:\x00", "mixed"),
        (b"\x06:\x04\x12\x02\x08\x02", b"\x06:\x04\x12\x02\x08\x03", "inconsistent"),
        (b"kwonlyargs", b"kwonlyarms", "FullArgSpec"),
        (b"\x1a\r\xa2\x03", b"\x1a\r\xa2\x07", "no known kind"),
        (b"serving_default_x:0", b"serving_default_x:7", "no output 7"),
    ],
)
def test_damage_inside_a_graph_is_found_at_load(copy, old, new, message):
    path = copy("counter") / "saved_model.pb"
    data = path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new))
    with pytest.raises(tf.StatusError, match=f"(?s)saved_model.pb.*{message}"):
        tf.load_saved_model(path)


def test_no_flipped_bit_crashes(request, copy):
    command = [sys.executable, "-m", "tests.tf.flip_bits", copy("counter"), "1000"]
    result = subprocess.run(
        command, cwd=request.config.rootpath, capture_output=True, text=True, errors="replace"
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert 300 < int(result.stdout) < 1000  # how many were refused


# ---- python -m tfptr.tf ----


def test_the_command_shows_a_model_without_loading_tensorflow(request, models):
    command = [sys.executable, "-m", "tfptr.tf", models / "defaults"]
    result = subprocess.run(
        command,
        cwd=request.config.rootpath,
        env={"TFPTR_TENSORFLOW_LIBRARY": "/absent"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines()[1:] == [
        "tags: serve",
        "  signature scale (tensorflow/serving/predict)",
        "    input  factor: float32[]  (scale_factor:0, has a default)",
        "    input  x: float32[?]  (scale_x:0)",
        "    output y: float32[?]  (PartitionedCall:0)",
    ]


def test_the_command_ends_quietly_if_nobody_reads(request, models):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "tfptr.tf", models / "defaults"]
    with open(writing, "wb") as pipe:
        options = {"cwd": request.config.rootpath, "stdout": pipe, "stderr": subprocess.PIPE}
        assert subprocess.run(command, **options).stderr == b""


def test_the_command_shows_every_graph_and_explains_mistakes(copy, tmp_path, capsys):
    path = copy("v1", "3") / "saved_model.pb"
    path.write_bytes(path.read_bytes().replace(b"\x04eval", b"\x04\x1b[2J"))
    main([str(tmp_path)])
    shown = capsys.readouterr().out
    assert "tags: serve, train\n" in shown and "tags: \\x1b[2J\n" in shown
    assert "input  r: ragged int32[?, ?]" in shown
    with pytest.raises(SystemExit, match="1"):
        main([str(tmp_path), "--version", "4"])
    assert "there is no version 4" in capsys.readouterr().err
