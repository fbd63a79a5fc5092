//! The *free flags* of a build: the arguments in `$CC`, and the user's `--cflag`s.
//!
//! A flag is *understood* if it is known to make the tools read nothing but what they report, or a
//! file that it names. A build with any other flag is handed out, and not reused.

use anyhow::{Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::request::is_library_file;
use crate::formats::c_source;
use crate::host::{files, os, paths};

const MOST_FLAGS: usize = 100_000;

/// What one tool understands. In these lists a final `*` stands for any text.
struct Grammar {
    plain: &'static str,
    /// These take a value: joined, after a `=`, or as the next word.
    valued: &'static str,
}

const COMPILER: Grammar = Grammar {
    plain: "-O* -g* -m* -W* -w -s -std=* -stdlib=* -ansi -pedantic* -pipe -pthread -shared -rdynamic \
        -static-lib* -nostd* -nodefaultlibs -fno-* -fPIC -fpic -fvisibility* -fopenmp* -flto* \
        -ffast-math -ffinite-math-only -funsafe-math-optimizations -ffp-* -fwrapv -ftrapv \
        -fstrict-* -fexceptions -frtti -fpermissive -fcommon -fsigned-char -funsigned-char \
        -fstack-protector* -fstack-clash-protection -fcf-protection* -fsanitize=* \
        -ffunction-sections -fdata-sections -funroll-* -ftree-* -finline-* -fomit-frame-pointer \
        -fasynchronous-unwind-tables -fdiagnostics-* -fcolor-diagnostics -fmessage-length=* \
        -fmax-errors=* -ffile-prefix-map=* -fdebug-prefix-map=* -fmacro-prefix-map=* -fuse-ld=* \
        -fexcess-precision=* -ffat-lto-objects -fuse-linker-plugin -ftls-model=* -fms-extensions \
        -ftrivial-auto-var-init=*",
    valued: "-D -U -I -L -l -B -isystem -iquote -idirafter -include -imacros --sysroot --target -target \
        --param",
};
/// Those that a `*` above would take in, although they pass on flags of any kind.
const PASSING_ON: [&str; 3] = ["-Wa,", "-mllvm", "-include-pch"];

const LINKER: Grammar = Grammar {
    plain: "-O* -s -S --strip-all --strip-debug --as-needed --no-as-needed --gc-sections \
        --no-undefined --allow-shlib-undefined -Bsymbolic* -Bstatic -Bdynamic --whole-archive \
        --no-whole-archive --start-group --end-group --build-id* --hash-style=* --sort-common \
        --enable-new-dtags --disable-new-dtags",
    valued: "-L --library-path -l --library -z -rpath --rpath -soname --soname --exclude-libs \
        --version-script --dynamic-list -rpath-link --wrap",
};

/// What the understood flags tell the tools to read.
#[derive(Default)]
pub struct Flags {
    /// Every flag, with those of response files in their places.
    pub words: Vec<String>,
    /// Response files, objects, libraries and lists of symbols.
    pub files: Vec<Utf8PathBuf>,
    pub library_dirs: Vec<Utf8PathBuf>,
    pub libraries: Vec<String>,
    /// Whether one names a header that is read before the source.
    pub include_a_header: bool,
}

impl Flags {
    /// Fails at the first flag that is not understood.
    pub fn read(given: &[&str]) -> Result<Self> {
        let mut flags = Self::default();
        let mut pending = Vec::from_iter(given.iter().rev().map(|word| word.to_string()));
        while let Some(word) = pending.pop() {
            let count = flags.words.len() + flags.files.len();
            ensure!(count < MOST_FLAGS, "its response files hold too many flags");
            let Some(file) = word.strip_prefix('@').map(Utf8Path::new) else {
                flags.words.push(word);
                continue;
            };
            let inner = os::split_words(&files::read_text(file, files::MIB)?)?;
            pending.extend(inner.into_iter().rev());
            flags.files.push(paths::absolute(file)?);
        }

        let all = flags.words.clone();
        if let Some(word) = all.iter().find(|word| c_source::has_assembler_input(word.as_bytes())) {
            bail!("`{word}` has the assembler read a file, which the compiler does not report");
        }
        let mut words = all.iter();
        let (mut compiler, mut linker) = (Vec::new(), Vec::new());
        while let Some(word) = words.next() {
            match word.strip_prefix("-Wl,") {
                Some(list) => linker.extend(list.split(',')),
                None if word == "-Xlinker" => linker.extend(words.next().map(String::as_str)),
                None if word.starts_with("-Wp,") => compiler.extend(word.split(',').skip(1)),
                None if word == "-Wa,--noexecstack" => {}
                None => compiler.push(word.as_str()),
            }
        }
        flags.take(&COMPILER, &compiler)?;
        flags.take(&LINKER, &linker)?;
        Ok(flags)
    }

    fn take(&mut self, grammar: &Grammar, words: &[&str]) -> Result<()> {
        let mut words = words.iter().copied();
        while let Some(word) = words.next() {
            let is_barred = PASSING_ON.iter().any(|start| word.starts_with(start));
            match grammar.option_of(word) {
                Some((option, value)) if !is_barred => {
                    self.take_option(option, value.or_else(|| words.next()).unwrap_or(""))?
                }
                None if grammar.has_plain(word) && !is_barred => {}
                None if !word.starts_with('-')
                    && (word.ends_with(".o") || is_library_file(word)) =>
                {
                    self.files.push(paths::absolute(word.into())?)
                }
                _ => bail!("it is not known what `{word}` makes the tools read"),
            }
        }
        Ok(())
    }

    fn take_option(&mut self, option: &str, value: &str) -> Result<()> {
        match option {
            "-L" | "--library-path" => self.library_dirs.push(paths::absolute(value.into())?),
            "-l" | "--library" => self.libraries.push(value.into()),
            "--version-script" | "--dynamic-list" => {
                self.files.push(paths::absolute(value.into())?)
            }
            "-include" | "-imacros" => self.include_a_header = true,
            _ => {}
        }
        Ok(())
    }
}

impl Grammar {
    fn has_plain(&self, word: &str) -> bool {
        let fits = |form: &str| {
            form.strip_suffix('*').map_or(form == word, |start| word.starts_with(start))
        };
        self.plain.split_whitespace().any(fits)
    }

    /// The option that `word` is, with its value unless that is the next word.
    fn option_of<'a>(&self, word: &'a str) -> Option<(&'static str, Option<&'a str>)> {
        self.valued.split_whitespace().find_map(|option| match word.strip_prefix(option)? {
            "" => Some((option, None)),
            joined if option.len() == 2 || option.starts_with("-i") => Some((option, Some(joined))),
            rest => Some((option, Some(rest.strip_prefix('=')?))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<Flags> {
        Flags::read(&Vec::from_iter(line.split(' ')))
    }

    #[test]
    fn every_spelling_of_a_library_folder_is_found() {
        let line =
            "-O2 -La -L b -Wl,-L,c,--library-path=d -Xlinker --library-path -Xlinker e -D -Lx";
        let folders = read(line).unwrap().library_dirs;
        let names = Vec::from_iter(folders.iter().filter_map(|folder| folder.file_name()));
        assert_eq!(names, ["a", "b", "c", "d", "e"]);
    }

    #[test]
    fn a_flag_that_is_not_listed_is_not_understood() {
        let flags = "-MD -Wp,-MD,x -Wa,-Ix -Wl,@more -Wl,-T,x -Tx -specs=x -fplugin=x.so -fmodules \
            -fprofile-use -include-pch -mllvm -Xclang other.c -Wl,-plugin,x.so";
        flags.split_whitespace().for_each(|flag| assert!(read(flag).is_err(), "{flag}"));
    }
}
