//! compile-module: hits and misses.

use std::fmt::Write;
use std::process::Command;

use anyhow::Result;
use camino::Utf8Path;
use xshell::cmd;

use crate::measure::{Bench, beside, left_out, ratio, row};

/// About as much work for the compiler as one of Triton's launchers.
fn source(name: &str) -> Result<String> {
    let mut text = include_str!("../../samples/modules/answer.c").replace("answer", name);
    for number in 0..8 {
        writeln!(
            text,
            "PyObject *launch{number}(PyObject *self, PyObject *list) {{
                long sum = {number};
                for (Py_ssize_t i = 0; i < PyList_Size(list); i++) {{
                    PyObject *pointer = PyObject_CallMethod(PyList_GetItem(list, i), \"data_ptr\", NULL);
                    if (!pointer) return NULL;
                    sum += PyLong_AsLong(pointer) * i;
                    Py_DECREF(pointer);
                }}
                return PyLong_FromLong(sum);
            }}"
        )?;
    }
    Ok(text)
}

pub fn modules(bench: &Bench, triton: Option<&Utf8Path>, ccache: Option<&Utf8Path>) -> Result<()> {
    let python = &bench.python;
    let include = cmd!(
        bench.shell,
        "{python} -c 'import sysconfig; print(sysconfig.get_paths()[\"include\"])'"
    )
    .read()?;
    let names: Vec<String> = (0..16).map(|number| format!("m{number}")).collect();
    for name in &names {
        bench.shell.write_file(format!("src/{name}.c"), source(name)?)?;
    }
    let script = |line: &str| {
        let mut command = bench.command("sh", "-c");
        command.arg(line).env("INCLUDE", &include).env("CCACHE_DIR", bench.folder.join("ccache"));
        command
    };
    let with_options = |mut command: Command| {
        command.args(["--cache-dir", "cache", "--python", python]).env("CC", "gcc");
        command
    };
    let flags = "-O3 -fPIC -Wno-psabi -Isrc";

    let hit = |_| Ok(with_options(bench.xtask("compile-module src/m0.c")));
    let figures = bench
        .compare(31, &[&hit, &|_| Ok(with_options(bench.alias("compile-module src/m0.c")))])?;
    row("compile-module, a hit", figures[0], &[]);
    row("    through `cargo xtask`", figures[1], &[]);
    if let Some(ccache) = ccache {
        let theirs = |_| {
            let mut command = script(&format!(
                "\"$CCACHE\" gcc {flags} -I\"$INCLUDE\" -c src/m0.c -o m.o && exec gcc -shared m.o -o m.so"
            ));
            command.env("CCACHE", ccache);
            Ok(command)
        };
        let figures = bench.compare(31, &[&hit, &theirs])?;
        row("    a hit", figures[0], &[beside(figures[0], figures[1], "ccache and the link")]);
    } else {
        left_out("ccache", "--ccache PATH");
    }
    if let Some(triton) = triton {
        let theirs = |_| {
            let mut command = bench.command(python, "-c");
            command.arg("from triton.runtime.build import compile_module_from_src as c; c(open('src/m0.c').read(), 'm0')");
            command
                .env("PYTHONPATH", triton)
                .env("TRITON_CACHE_DIR", bench.folder.join("triton-cache"));
            Ok(command)
        };
        let figures = bench.compare(15, &[&hit, &theirs])?;
        row(
            "    a hit",
            figures[0],
            &[beside(figures[0], figures[1], "Triton's, in a new process")],
        );
        start_through_the_hook(bench, triton)?;
    } else {
        left_out("Triton", "--triton DIR");
    }

    for (work, count, rounds, limit) in
        [("compile-module, a miss", 1, 15, 1.3), ("compile-module, sixteen misses", 16, 5, 0.65)]
    {
        let sources: String = names[..count].iter().map(|name| format!(" src/{name}.c")).collect();
        let ours = |round| {
            Ok(with_options(
                bench.xtask(&format!("compile-module{sources} --cflag -DROUND={count}{round}")),
            ))
        };
        let theirs = |_| {
            Ok(script(&format!(
                "for c in{sources}; do gcc $c {flags} -shared -I\"$INCLUDE\" -o m.so || exit; done"
            )))
        };
        let figures = bench.compare(rounds, &[&ours, &theirs])?;
        row(work, figures[0], &[ratio(figures[0], figures[1], "gcc", limit)]);
        row("    gcc alone, one at a time", figures[1], &[]);
    }
    Ok(())
}

/// A whole Python process that imports Triton and gets one module, with both caches warm.
fn start_through_the_hook(bench: &Bench, triton: &Utf8Path) -> Result<()> {
    let python = &bench.python;
    cmd!(bench.shell, "{python} -m venv --without-pip environment").quiet().run()?;
    let python = bench.folder.join("environment/bin/python");
    let site =
        cmd!(bench.shell, "{python} -c 'import site; print(site.getsitepackages()[0])'").read()?;
    let package = bench.checkout.join("xtask/python/.");
    cmd!(bench.shell, "cp -r {package} {site}").quiet().run()?;
    // As pip leaves them.
    cmd!(bench.shell, "{python} -m compileall -q {site}").quiet().run()?;
    let start = |hook: &str| {
        let mut command = bench.command(&python, "-c");
        command.arg("from triton.runtime.build import compile_module_from_src as c; c(open('src/m0.c').read(), 'm0')");
        command
            .env("PYTHONPATH", triton)
            .env("TRITON_CACHE_DIR", bench.folder.join("triton-cache"));
        command
            .env("XTASK_BIN", &bench.binary)
            .env("XTASK_MODULE_CACHE", "cache")
            .env("XTASK_TRITON", hook);
        Ok(command)
    };
    let figures = bench.compare(41, &[&|_| start("1"), &|_| start("0")])?;
    let result = beside(figures[0], figures[1], "with its own cache");
    row("Triton's warm start with XTASK_TRITON=1", figures[0], &[result]);
    prebuild(bench, &python, triton)
}

/// Beside it, Triton builds the same module at its first start. That needs a driver to link against.
fn prebuild(bench: &Bench, python: &Utf8Path, triton: &Utf8Path) -> Result<()> {
    bench.shell.write_file("driver/empty.c", "")?;
    cmd!(bench.shell, "gcc -shared driver/empty.c -o driver/libcuda.so.1").quiet().run()?;
    let start = |arguments: &[&str]| {
        bench.shell.remove_path("cold")?;
        let mut command = bench.command(python, "");
        command.args(arguments).env("PYTHONPATH", triton).env("XTASK_BIN", &bench.binary);
        command.env("TRITON_CACHE_DIR", "cold").env("TRITON_LIBCUDA_PATH", "driver");
        Ok(command)
    };
    let theirs = "import sys; sys.setdlopenflags(1); from triton.backends.nvidia.driver import CudaUtils; CudaUtils()";
    let ours = |_| start(&["-m", "xtask_triton", "prebuild", "cold"]);
    let figures = bench.compare(5, &[&ours, &|_| start(&["-c", theirs])])?;
    row("prebuild", figures[0], &[beside(figures[0], figures[1], "Triton's first start")]);
    Ok(())
}
