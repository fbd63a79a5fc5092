//! compile-pack, merge-pack, make-pack and tune-pack.

use std::fmt::Write as _;
use std::io::{BufWriter, Write};

use anyhow::Result;
use camino::Utf8Path;
use sha2::{Digest, Sha256};

use crate::measure::{Bench, Contender, Figures, at_most, beside, left_out, ratio, row, speed};

const OBJECT: &[u8] = include_bytes!("../../samples/packs/default/modules/94812e50fbc626d4.co");

/// The stand-in library works for over a second on each module. Without that work, what is left is ours.
pub fn compile(bench: &Bench) -> Result<()> {
    let demo = bench.demo("packs")?;
    let own = "a=D4R_ZLUDA_A=1 b=D4R_ZLUDA_B=1 c=D4R_ZLUDA_C=1";
    // One module of ten, much as a preset of DLSS launches 17 of 190.
    bench
        .shell
        .write_file(demo.join("preset.log"), "KERNEL_PROFILE launch=1 gpu_ms=1 name=blur")?;
    let run = |out: &str, flags: &str, work: &str| {
        for folder in [out.into(), format!("{out}.cache")] {
            bench.shell.remove_path(demo.join(folder))?;
        }
        let mut command = bench.xtask(&format!(
            "compile-pack packs/standin.dll libcuda.so {out} --arch gfx1101 --variant max-ilp max-memory-clause {own} {flags}"
        ));
        command.current_dir(&demo).env("STANDIN_WORK", work);
        Ok(command)
    };
    let contenders: [Contender<'_>; 4] = [
        &|_| run("out-1", "--jobs 1", "900"),
        &|_| run("out-2", "--jobs 2", "900"),
        &|_| run("idle", "--jobs 1", "0"),
        &|_| run("preset", "--jobs 2 --profile preset.log", "900"),
    ];
    let figures = bench.compare(1, &contenders)?;
    bench.time(bench.command("diff", &format!("-r {demo}/out-1 {demo}/out-2")))?;
    row("compile-pack, 60 jobs, one worker", figures[0], &[]);
    row(
        "  two workers, the same packs",
        figures[1],
        &[ratio(figures[1], figures[0], "one worker", 0.526)],
    );
    row(
        "  one worker, with no work in the jobs",
        figures[2],
        &[ratio(figures[2], figures[0], "the run", 0.02)],
    );
    row("  two workers, with --profile", figures[3], &[beside(figures[3], figures[1], "without")]);
    Ok(())
}

/// Real code objects, padded to size and each made different.
fn write_pack(bench: &Bench, name: &str, modules: usize, bytes: usize) -> Result<()> {
    let mut manifest = "# dll sha256 00\narch gfx1101\nswitches \nfp8native 0\n".to_string();
    let mut object: Vec<u8> = OBJECT.iter().copied().cycle().take(bytes).collect();
    for id in 0..modules {
        let mark = format!("{name} {id:8}");
        object[bytes - mark.len()..].copy_from_slice(mark.as_bytes());
        let digest: String =
            Sha256::digest(&object).iter().map(|byte| format!("{byte:02x}")).collect();
        writeln!(manifest, "module {id:016x} 8 {id:016x} 8 {digest} {id:016x}.co")?;
        bench.shell.write_file(format!("{name}/modules/{id:016x}.co"), &object)?;
    }
    Ok(bench.shell.write_file(format!("{name}/microcuda-pack.txt"), manifest)?)
}

/// Every fourth module comes from the variant. Odd rounds have one choice more.
fn write_merge_inputs(bench: &Bench, modules: usize, kib: usize) -> Result<()> {
    bench.clear()?;
    write_pack(bench, "base", modules, kib << 10)?;
    write_pack(bench, "variant", modules / 2, kib << 10)?;
    for (name, more) in [("0.json", None), ("1.json", Some(1))] {
        let ids = (0..modules / 2).step_by(2).chain(more);
        let choices: serde_json::Map<_, _> =
            ids.map(|id| (format!("{id:016x}"), "variant".into())).collect();
        bench.shell.write_file(name, serde_json::to_vec(&choices)?)?;
    }
    Ok(())
}

fn merge_arguments(bench: &Bench, out: &str, round: usize) -> Result<String> {
    bench.shell.remove_path(out)?;
    Ok(format!("base {out} --choose {}.json", round % 2))
}

fn merge_beside_script(bench: &Bench, script: Option<&Utf8Path>, work: &str) -> Result<Figures> {
    let arguments = |out, round| merge_arguments(bench, out, round);
    let ours = |round| Ok(bench.xtask(&format!("merge-pack {}", arguments("ours", round)?)));
    let alias = |round| Ok(bench.alias(&format!("merge-pack {}", arguments("alias", round)?)));
    let theirs = |round| {
        let mut command = bench.command(&bench.python, "");
        command.args(script).args(arguments("theirs", round)?.split(' '));
        Ok(command)
    };
    // The least that a merge must do if it is to check each object, on all cores.
    let floor = |_| {
        let mut command = bench.command("sh", "-c");
        command.arg("set -- base/modules/*; echo $* | xargs -P $(nproc) -n $(($# / $(nproc) + 1)) openssl sha256");
        Ok(command)
    };
    let dev = |round| Ok(bench.dev(&format!("merge-pack {}", arguments("dev", round)?)));
    let contenders: [Contender<'_>; 5] = [&ours, &alias, &floor, &dev, &theirs];
    let figures = bench.compare(9, &contenders[..if script.is_some() { 5 } else { 4 }])?;
    let beside_script = |at: usize| {
        Vec::from_iter(figures.get(4).map(|peer| beside(figures[at], *peer, "the old script")))
    };
    let beside_floor = vec![ratio(figures[0], figures[2], "the floor", 1.25)];
    row(work, figures[0], &[beside_floor, beside_script(0)].concat());
    row("    the binary of `cargo xtask`", figures[3], &beside_script(3));
    row("    through `cargo xtask`", figures[1], &beside_script(1));
    row("    only reading and hashing, with openssl", figures[2], &[]);
    Ok(figures[0])
}

pub fn merge(bench: &Bench, script: Option<&Utf8Path>) -> Result<()> {
    if script.is_none() {
        left_out("the old script", "--script PATH");
    }
    for (modules, kib) in [(200, 1024), (2000, 100)] {
        write_merge_inputs(bench, modules, kib)?;
        let small = merge_beside_script(
            bench,
            script,
            &format!("merge-pack, {modules} modules of {kib} KiB"),
        )?;

        write_merge_inputs(bench, modules * 10, kib)?;
        let ours = |round| {
            Ok(bench.xtask(&format!("merge-pack {}", merge_arguments(bench, "ours", round)?)))
        };
        let large = bench.compare(5, &[&ours])?[0];
        row(
            "  ten times the modules",
            large,
            &[ratio(large, small, "the first", 11.0), at_most(large.megabytes, "MB", 64.0)],
        );
    }
    Ok(())
}

pub fn scan(bench: &Bench) -> Result<()> {
    let demo = bench.demo("packs")?;
    let known = bench.shell.read_binary_file(demo.join("packs/standin.dll"))?;
    // A container with one entry of a million bytes, stored plain.
    let fatbin = |kind: u8, number: u32| {
        let mut bytes: Vec<u8> = OBJECT.iter().copied().cycle().take(1_000_000).collect();
        bytes[..80].fill(0);
        bytes[..8].copy_from_slice(&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0]);
        (bytes[16], bytes[20]) = (kind, 64);
        for (at, value) in [(8, 1_000_000 - 16), (24, 1_000_000 - 80), (80, number)] {
            bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
        }
        bytes
    };
    for (work, kind) in [
        ("make-pack, 500 MB, mostly no fatbins", None),
        ("make-pack, 500 MB of cubins", Some(2)),
        ("make-pack, 500 MB of plain PTX", Some(1)),
    ] {
        let mut file = fs_err::File::create(demo.join("large.dll"))?;
        for number in 0..500 {
            file.write_all(&fatbin(kind.unwrap_or(0), number)[usize::from(kind.is_none())..])?;
        }
        file.write_all(&known)?;
        let make = |_| {
            let mut command =
                bench.xtask("make-pack large.dll zluda2.db libcuda.so made --all-variants");
            command.current_dir(&demo);
            Ok(command)
        };
        let figures = bench.compare(5, &[&make])?[0];
        row(
            work,
            figures,
            &[speed(500_000_000, figures, 400.0), at_most(figures.megabytes, "MB", 200.0)],
        );
    }
    Ok(())
}

pub fn trace(bench: &Bench) -> Result<()> {
    let demo = bench.demo("packs")?;
    for (work, is_csv) in
        [("tune-pack, a 1 GB rocprofv3 trace", true), ("tune-pack, a 1 GB d4r log", false)]
    {
        let mut file = BufWriter::new(fs_err::File::create(demo.join("large"))?);
        let mut line = String::new();
        if is_csv {
            line += "Kind,Agent_Id,Queue_Id,Thread_Id,Dispatch_Id,Kernel_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp,\
                     Private_Segment_Size,Group_Segment_Size,Workgroup_Size_X,Workgroup_Size_Y,Workgroup_Size_Z,Grid_Size_X,Grid_Size_Y,Grid_Size_Z\n";
        }
        let mut written = 0;
        for (launch, name) in
            (0_u64..).zip(["blur", "gather", "tile_mul", "pair_encode", "scale"].iter().cycle())
        {
            let (start, time) =
                (8_819_330_200_067_564 + launch * 600_000, 500_000 + launch * 7919 % 20_000);
            if is_csv {
                writeln!(
                    line,
                    "\"KERNEL_DISPATCH\",1,1,69,{launch},16,\"{name}\",{launch},{start},{},0,0,64,1,1,1024,1024,1",
                    start + time
                )?;
            } else {
                writeln!(
                    line,
                    "KERNEL_PROFILE launch={launch} eligible={launch} gpu_ms=0.{time} name={name}"
                )?;
            }
            file.write_all(line.as_bytes())?;
            written += line.len() as u64;
            line.clear();
            if written >= 1_000_000_000 {
                break;
            }
        }
        file.flush()?;
        let tune = |_| {
            let mut command = bench.xtask("tune-pack made/default --measured made/default large --measured made/max-ilp profiles/max-ilp.log");
            command.current_dir(&demo);
            Ok(command)
        };
        let figures = bench.compare(3, &[&tune])?[0];
        row(
            work,
            figures,
            &[speed(written, figures, 200.0), at_most(figures.megabytes, "MB", 200.0)],
        );
    }
    Ok(())
}
