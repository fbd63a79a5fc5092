//! `cargo bench [-- GROUP... --script PATH --triton DIR --ccache PATH]`: each task beside its peer
//! and its limit. `docs/benchmarks.md` has the method.

#[cfg(unix)]
mod capture;
#[cfg(unix)]
mod measure;
#[cfg(unix)]
mod modules;
#[cfg(unix)]
mod packs;
#[cfg(unix)]
mod patches;
#[cfg(unix)]
mod release;
#[cfg(unix)]
mod tuning;

#[cfg(not(unix))]
fn main() {
    eprintln!("the benchmarks run on Linux only");
}

#[cfg(unix)]
fn main() -> anyhow::Result<()> {
    use clap::Parser;

    #[derive(Parser)]
    struct Arguments {
        /// Which groups to run [default: all]
        #[arg(value_parser = ["compile", "merge", "scan", "trace", "tuning", "capture", "rebuilds", "patches", "dist", "modules", "build"])]
        groups: Vec<String>,
        /// The old merge_pack.py
        #[arg(long)]
        script: Option<camino::Utf8PathBuf>,
        /// A folder that holds the `triton` package
        #[arg(long)]
        triton: Option<camino::Utf8PathBuf>,
        /// The ccache program
        #[arg(long)]
        ccache: Option<camino::Utf8PathBuf>,
        /// Cargo passes this
        #[arg(long, hide = true)]
        bench: bool,
    }

    let arguments = Arguments::parse();
    let wanted = |group: &str| {
        arguments.groups.is_empty() || arguments.groups.iter().any(|name| name == group)
    };
    let bench = measure::Bench::new()?;
    // Cargo runs us in the package's folder, but the paths were typed at the root.
    let peer =
        |path: &Option<camino::Utf8PathBuf>| path.as_ref().map(|path| bench.checkout.join(path));
    type Group<'a> = (&'a str, &'a dyn Fn() -> anyhow::Result<()>);
    let groups: [Group<'_>; 11] = [
        ("compile", &|| packs::compile(&bench)),
        ("merge", &|| packs::merge(&bench, peer(&arguments.script).as_deref())),
        ("scan", &|| packs::scan(&bench)),
        ("trace", &|| packs::trace(&bench)),
        ("capture", &|| capture::capture(&bench)),
        ("rebuilds", &|| capture::rebuilds(&bench)),
        ("tuning", &|| tuning::tuning(&bench)),
        ("patches", &|| patches::patches(&bench)),
        ("dist", &|| release::dist(&bench)),
        ("modules", &|| {
            modules::modules(
                &bench,
                peer(&arguments.triton).as_deref(),
                peer(&arguments.ccache).as_deref(),
            )
        }),
        ("build", &|| measure::first_build(&bench)),
    ];
    for (_, run) in groups.iter().filter(|(name, _)| wanted(name)) {
        bench.clear()?;
        run()?;
    }
    Ok(())
}
