//! One entry to every parser, for the fuzzer and for the seeded test below.

use std::io::Cursor;

use crate::formats::*;
use crate::pack::occupancy;

/// Feeds `bytes` to the parser of that name. It panics only if a parser is at fault.
pub fn exercise(parser: &str, bytes: &[u8]) {
    let text = || text::decode(bytes).unwrap_or_default();
    match parser {
        "manifest" => {
            let Some(first) = manifest::parse(&text()).manifest else { return };
            // Whatever is written must read back the same.
            if let Ok(written) = first.render() {
                assert_eq!(
                    manifest::parse(&written).manifest.as_ref(),
                    Some(&first),
                    "{written:?}"
                );
            }
        }
        "code_object" => {
            let Ok(arch) = "gfx1101".parse() else { return };
            let _ = (
                code_object::check_target(bytes, &arch),
                code_object::check_loads(bytes),
                code_object::modes(bytes),
            );
            for kernel in code_object::kernels(bytes).unwrap_or_default() {
                occupancy::occupancy(&arch, &kernel);
            }
        }
        "fatbin" => {
            let mut file = Cursor::new(bytes);
            for fatbin in fatbin::find(&mut file).unwrap_or_default().fatbins {
                assert!(fatbin.identity(&mut file).is_ok());
                fatbin.ptx.iter().for_each(|entry| _ = entry.examine(&mut file));
            }
        }
        "library" => _ = (library::Library::parse(bytes), symbol_versions::needed(bytes)),
        "profile" => _ = profile::read(&mut &*bytes, &mut |_, _| Ok(())),
        "source" => {
            c_source::scan(bytes);
            depfile::prerequisites(&text());
            for arm in [&text(), "\"blur\" => Some(28)"].into_iter().flat_map(str::parse) {
                rust_source::judge(&text(), "parameter_size", &arm);
            }
        }
        "patch" => {
            let text = patch::as_git_wrote_it(bytes).unwrap_or_default();
            let commits = patch::commits(&text);
            assert_eq!(commits.concat(), text);
            for commit in commits {
                let Ok(mut parsed) = patch::PatchText::parse(commit) else { continue };
                assert_eq!(parsed.to_bytes(), commit);
                let diff = parsed.diff.clone();
                let _ = (patch::diff::bare_path(&diff), patch::diff::changed_lines(&diff));
                let _ = (patch::diff::old_ids(&diff), parsed.is_cover_letter());
                parsed.set_words(&parsed.words());
                parsed.set_diff(diff);
            }
        }
        "names" => {
            let _ = (
                choices::parse(&text()),
                kernel_list::parse(&text()),
                text().parse::<digest::Sha256>(),
                switches::split_zluda_version(&text()),
            );
            let _ = (
                kernel_name::spellings(&text()),
                kernel_name::readable(&text()),
                kernel_name::normal_form(&text()),
            );
        }
        other => panic!("there is no parser `{other}`"),
    }
}

#[cfg(test)]
mod tests {
    use crate::random::Random;

    /// `samples/parsers.tsv` names each parser with the files to start from, here and in fuzzing.
    #[test]
    fn no_parser_panics_on_mutated_samples() {
        let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/samples");
        let mut random = Random(8);
        for (parser, file) in
            include_str!("../samples/parsers.tsv").lines().map(|row| row.split_once('\t').unwrap())
        {
            let sample = std::fs::read(format!("{samples}/{file}")).unwrap();
            super::exercise(parser, &sample);
            for _ in 0..600 {
                let mut bytes = sample.clone();
                for _ in 0..=random.below(4) {
                    let (at, from) = (random.below(bytes.len() + 1), random.below(sample.len()));
                    let end = (at + random.below(9)).min(bytes.len());
                    let piece = match random.below(5) {
                        0 => vec![],
                        1 => sample[from..(from + random.below(80)).min(sample.len())].to_vec(),
                        2 => vec![[0, 0xff][random.below(2)]; end - at],
                        3 => ["\n", " ", "\"", "é", "\r", ",", "=", "("][random.below(8)].into(),
                        _ => (at..end).map(|_| random.next() as u8).collect(),
                    };
                    bytes.splice(at..end, piece);
                }
                bytes.truncate(if random.below(10) == 0 {
                    random.below(sample.len())
                } else {
                    usize::MAX
                });
                super::exercise(parser, &bytes);
            }
        }
    }
}
