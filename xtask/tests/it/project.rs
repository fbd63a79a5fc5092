//! What holds for every task, for the docs, and for the layout of the crate.

use std::process::Stdio;

use crate::support::*;

fn in_checkout(name: &str) -> String {
    fs_err::read_to_string(sample("../..").join(name)).unwrap()
}

fn tasks(s: &Sandbox) -> Vec<String> {
    let help = s.run("--help").ok().stdout;
    let listed = help
        .lines()
        .take_while(|line| *line != "Options:")
        .filter_map(|line| line.strip_prefix("  "));
    listed.map(|line| line.split(' ').next().unwrap().to_string()).collect()
}

#[test]
fn every_task_has_an_example_takes_json_and_explains_each_flag() {
    let s = Sandbox::new();
    assert_eq!(tasks(&s).len(), 18);
    for task in tasks(&s) {
        let help = s.run(&format!("{task} -h")).ok().says(&["Example", "--json"]).stdout;
        let lines = Vec::from_iter(help.lines().map(str::trim));
        for pair in lines.windows(2).filter(|pair| pair[0].starts_with('-')) {
            let is_explained_below = !pair[1].is_empty() && !pair[1].starts_with('-');
            let is_example = pair[0].contains('=') && !pair[0].contains('<');
            assert!(
                pair[0].contains("  ") || is_explained_below || is_example,
                "{task} {}",
                pair[0]
            );
        }
        s.run(&if task == "cargo" { task } else { format!("{task} --no-such-flag") }).exits(2);
    }
    s.run("--help")
        .ok()
        .says(&["Capture a runtime:\n  patches ", "Build and tune a pack:\n  compile-pack "]);
    s.run("--version").ok().says(&[env!("CARGO_PKG_VERSION")]);
    s.run("completions bash").ok().says(&["merge-pack"]);
    assert!(s.run("inspect-pack nowhere --json").exits(1).json()["error"].is_string());
}

#[test]
fn the_manual_has_every_setting() {
    let s = Sandbox::new();
    s.write("xtask.toml", "unknown = 1\n");
    let error = s.run("patches status").exits(1).stderr;
    let keys: Vec<&str> =
        error.split_once("expected one of").unwrap().1.split('`').skip(1).step_by(2).collect();
    assert!(keys.len() > 20);
    let page = in_checkout("docs/settings.md");
    let cells = page.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let listed = String::from_iter(cells);
    keys.iter().for_each(|key| assert!(listed.contains(&format!("`{key}`")), "{key}"));
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let s = Sandbox::packs();
    for arguments in
        ["inspect-pack default", "merge-pack default out --all wave64", "completions zsh", "--help"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = s
            .xtask(arguments)
            .stderr(Stdio::from(writer.try_clone().unwrap()))
            .stdout(writer)
            .status()
            .unwrap();
        assert_eq!(status.code(), Some(0), "{arguments}");
    }
}

#[test]
#[cfg_attr(
    all(windows, sqlite),
    ignore = "it then runs rustc alone, which has no linker under Wine"
)]
fn the_demo_runs_again_and_again_outside_a_checkout() {
    let s = Sandbox::new();
    s.run("demo packs modules").ok().says(&[
        "$ xtask merge-pack",
        "3 of 10 modules switch",
        "simulated",
        "cached; nothing has changed",
    ]);
    assert!(s.run("demo packs --json").ok().json()["folder"].as_str().unwrap().ends_with("demo-2"));
}

/// Whether `line` is `shown`, in which `...` stands for any text.
fn is_shown(shown: &str, line: &str) -> bool {
    let Some((start, more)) = shown.split_once("...") else { return shown == line };
    line.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|end| is_shown(more, end))
    })
}

#[test]
#[cfg_attr(windows, ignore = "the manual's commands are written for a Unix shell")]
fn the_manuals_commands_print_what_it_shows() {
    let guides = ["modules", "packs", "tuning", "capture", "patches"];
    follow(
        &[&["README.md".into()][..], &guides.map(|guide| format!("docs/{guide}.md"))].concat(),
        20,
    );
}

#[test]
#[cfg_attr(windows, ignore = "the manual's commands are written for a Unix shell")]
fn the_guide_to_a_release_works_in_a_fresh_demo() {
    follow(&["docs/release.md".into()], 10);
}

/// Follows the pages one after another, in the demo's folder.
fn follow(pages: &[String], least_commands: usize) {
    let mut count = 0;
    let s = Sandbox::new();
    let demo = s.run("demo --json").ok().json();
    s.write("gitconfig", "[user]\nname = test\nemail = test@example.invalid\n");
    for page in pages.iter().map(|page| in_checkout(page)) {
        let blocks = page.split("```console").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        for step in blocks.collect::<String>().replace("\\\n", "").split("\n$ ").skip(1) {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            let script = format!(
                "PATH=${{0%/*}}:$PATH; {} 2>&1",
                command.strip_prefix("cargo ").unwrap_or(command)
            );
            let said = s
                .command("sh", "-c")
                .arg(script)
                .arg(binary())
                .env("GIT_CONFIG_GLOBAL", s.path("gitconfig"))
                .current_dir(demo["folder"].as_str().unwrap())
                .run()
                .exits(shown.starts_with("error:").into())
                .stdout;
            for shown in shown.lines().filter(|line| !line.is_empty()) {
                assert!(
                    said.lines().any(|line| is_shown(shown, line)),
                    "`{command}` did not print `{shown}`:\n{said}"
                );
            }
            count += 1;
        }
    }
    assert!(count > least_commands);
}

#[test]
fn the_demo_has_the_real_capture_patch() {
    let name = "zluda-patches/9000-capture-output-kernel.patch";
    assert_eq!(in_checkout(name), in_checkout(&format!("xtask/samples/stand-in/{name}")));
}

#[test]
fn a_copy_in_another_repository_is_cloned_whole_whatever_that_ignores_or_converts() {
    let s = Sandbox::new();
    let folders = ["xtask", "zluda-patches"];
    for folder in folders {
        let original = sample("../..").join(folder);
        for file in s.tree(original.as_str()).keys().filter(|name| original.join(name).is_file()) {
            s.write(&format!("host/{folder}/{file}"), s.bytes(original.join(file)));
        }
    }
    s.write("host/xtask/python/__pycache__/litter.pyc", "");
    s.write("host/.gitignore", "*\n!/xtask/\n!/zluda-patches/\n");
    s.write("host/.gitattributes", "*/** text eol=crlf filter=absent\n");
    s.git("-C host init -q");
    s.git("-C host config filter.absent.required true");
    s.commit("host");
    s.git("clone -q host clone");
    for folder in folders {
        let mut copied = s.tree(&format!("host/{folder}"));
        copied.retain(|name, _| !name.contains("__pycache__"));
        assert_eq!(s.tree(&format!("clone/{folder}")), copied);
    }
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let docs =
        sample("../../docs").read_dir_utf8().unwrap().map(|entry| entry.unwrap().into_path());
    for page in docs.chain(["README.md", "CHANGELOG.md"].map(|name| sample("../..").join(name))) {
        let text = fs_err::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let target = fs_err::read_to_string(target).unwrap().to_lowercase();
            let mut headings = target.lines().filter_map(|line| line.split_once("# "));
            let is_it =
                |title: &str| title.replace(' ', "-").replace(['.', ',', '\''], "") == anchor;
            assert!(anchor.is_empty() || headings.any(|(_, title)| is_it(title)), "{page}: {link}");
        }
    }
}
