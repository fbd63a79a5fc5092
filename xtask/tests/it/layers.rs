//! The layout of the crate, as `docs/architecture.md` states it.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};

use crate::support::*;

type Module = Vec<String>;

/// The code of each file in `src`, without its tests, by its module's path.
fn sources() -> BTreeMap<Module, String> {
    let (s, folder) = (Sandbox::new(), sample("../src"));
    let files = s.tree(folder.as_str()).into_keys().filter(|file| file.ends_with(".rs"));
    let source = |file: String| {
        let parts = file.trim_end_matches(".rs").split('/').filter(|part| *part != "mod");
        let text = s.read(folder.join(&file).as_str());
        (parts.map(String::from).collect(), text.split("#[cfg(test)]").next().unwrap().into())
    };
    files.map(source).collect()
}

/// Every path in `code` that starts with `crate` or `super`, from the crate's top.
fn paths_in(code: TokenStream, module: &[String]) -> BTreeSet<Module> {
    let tokens: Vec<TokenTree> = code.into_iter().collect();
    let mut paths = BTreeSet::new();
    for (at, token) in tokens.iter().enumerate() {
        let starts_path = at == 0
            || tokens[at - 1].to_string() != ":"
            || at == 1
            || tokens[at - 2].to_string() != ":";
        match token {
            TokenTree::Group(group) => paths.extend(paths_in(group.stream(), module)),
            TokenTree::Ident(word)
                if starts_path && (word == "crate" || word == "super") && tokens.len() > at + 1 =>
            {
                follow(&tokens[at..], module.to_vec(), &mut paths)
            }
            _ => {}
        }
    }
    paths
}

/// Follows `a::b::{c, d::e}` from `path` on.
fn follow(tokens: &[TokenTree], mut path: Module, paths: &mut BTreeSet<Module>) {
    match tokens.first() {
        Some(TokenTree::Group(list)) => {
            let items: Vec<TokenTree> = list.stream().into_iter().collect();
            let items =
                items.split(|token| token.to_string() == ",").filter(|item| !item.is_empty());
            return items.for_each(|item| follow(item, path.clone(), paths));
        }
        Some(word) if word.to_string() == "crate" => path.clear(),
        Some(word) if word.to_string() == "super" => drop(path.pop()),
        Some(word) => path.push(word.to_string()),
        None => {}
    }
    match tokens {
        [_, a, b, rest @ ..] if a.to_string() == ":" && b.to_string() == ":" => {
            follow(rest, path, paths)
        }
        _ => drop(paths.insert(path)),
    }
}

#[test]
fn every_way_of_writing_an_import_is_seen() {
    let code = "use crate::{ui, tasks::{self, Cli}}; // crate::no\n fn f(a: super::b::C) { super::super::tune::g(\"crate::no\") }";
    let paths = paths_in(code.parse().unwrap(), &["pack".into(), "merge".into()]);
    let paths: Vec<String> = paths.iter().map(|path| path.join("::")).collect();
    assert_eq!(paths, ["pack::b::C", "tasks::Cli", "tasks::self", "tune::g", "ui"]);
}

#[test]
fn imports_run_one_way() {
    let allowed = |layer: &str| match layer {
        "formats" | "ui" | "random" => "",
        "host" => "formats ui",
        "settings_file" => "host",
        "profiles" => "formats host ui random",
        "pack" | "patches" | "cmodule" => "formats host ui",
        "capture" => "formats host ui settings_file patches",
        "tune" => "formats host ui random profiles pack",
        "demo" => "formats host ui random pack",
        "release" => "formats host ui capture pack",
        "fuzz" => "formats pack",
        "tasks" | "lib" | "main" => {
            "formats host ui settings_file profiles pack patches cmodule capture tune release demo"
        }
        other => panic!("give `{other}` its place in docs/architecture.md, and here"),
    };
    for (module, code) in sources() {
        let (layer, file) = (&*module[0], module.join("/"));
        for path in paths_in(code.parse().unwrap(), &module) {
            let used = &*path[0];
            assert!(
                used == layer || allowed(layer).split(' ').any(|name| name == used),
                "{file} uses {used}"
            );
        }
        for (words, homes) in [
            ("clap::", "tasks lib"),
            ("println!", ""),
            ("::stdout()", "ui"),
            ("::stderr()", "ui"),
            ("cfg(windows", "host"),
            ("cfg(unix", "host"),
            (".unwrap()", ""),
        ] {
            assert!(
                !code.contains(words) || homes.split(' ').any(|name| name == layer),
                "{file} has {words}"
            );
        }
    }
}

/// A file may use its parent module, which declares it. It may not use a file that uses it.
#[test]
fn no_files_use_each_other() {
    let sources = sources();
    let file_of = |path: &Module| {
        (1..=path.len())
            .rev()
            .map(|length| path[..length].to_vec())
            .find(|file| sources.contains_key(file))
    };
    let mut uses: BTreeMap<&Module, BTreeSet<Module>> = BTreeMap::new();
    for (module, code) in &sources {
        let used = paths_in(code.parse().unwrap(), module);
        uses.insert(
            module,
            used.iter().filter_map(file_of).filter(|file| !module.starts_with(file)).collect(),
        );
    }
    // Take away the files that use nothing that is left. Only cycles, and their users, remain.
    while let Some(leaf) =
        uses.iter().find(|(_, used)| used.iter().all(|file| !uses.contains_key(file)))
    {
        let leaf = *leaf.0;
        uses.remove(leaf);
    }
    assert!(uses.is_empty(), "there is a cycle among {:?}", uses.keys());
}
