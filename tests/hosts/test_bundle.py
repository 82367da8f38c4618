import base64
import io
import py_compile
import subprocess
import sys
import zipfile

from resumebench.hosts import bundle


def test_bytecode_is_sent_only_while_it_is_that_of_the_source(tmp_path):
    (source := tmp_path / "module.py").write_text("x = 1")
    assert bundle._bytecode(source) is None
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    assert bundle._bytecode(source)
    source.write_text("x = 22")
    assert bundle._bytecode(source) is None


def test_a_local_host_loads_the_bytecode_that_it_was_sent(tmp_path):
    zipfile.ZipFile(io.BytesIO(base64.b64decode(bundle.packed(local=True)))).extractall(tmp_path)
    argv = [sys.executable, "-v", "-S", "-c", "import resumebench.errors"]
    told = subprocess.run(argv, cwd=tmp_path / "code", capture_output=True, text=True).stderr
    assert f"code object from '{tmp_path}/code/resumebench/__pycache__/errors." in told
