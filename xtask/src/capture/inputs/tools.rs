//! The C tools as inputs. Cargo notices another rustc, but not another C compiler under one name.

use camino::Utf8Path;

use super::Digests;
use crate::capture::checks::toolchain;
use crate::capture::environment::Environment;
use crate::capture::settings::Settings;
use crate::formats::digest::Sha256;
use crate::host::files;

/// By each program's path, and by the name of each variable that names one or has flags for it.
pub fn digests(settings: &Settings, environment: &Environment) -> Digests {
    let triple = settings.target.triple();
    // The spellings that the `cc` crate reads.
    let spellings = |name: &str| {
        [
            name.into(),
            format!("HOST_{name}"),
            format!("TARGET_{name}"),
            format!("{name}_{triple}"),
            format!("{name}_{}", triple.replace('-', "_")),
        ]
    };
    let mut digests = Digests::new();
    for name in ["CC", "CXX", "AR", "CFLAGS", "CXXFLAGS", "LDFLAGS"].into_iter().flat_map(spellings)
    {
        digests.extend(environment.value(&name).map(|flags| (name.into(), Sha256::of(flags))));
    }
    let named = ["CC", "CXX", "AR"]
        .into_iter()
        .flat_map(spellings)
        .chain([settings.target.variable("LINKER")]);
    let named = Vec::from_iter(named.filter_map(|name| environment.value(&name)));
    // A value is a program's path, or a line such as `ccache gcc`.
    let words = named.iter().flat_map(|value| value.split_whitespace().chain([value.as_str()]));
    let usual = if settings.target.is_windows() {
        ["x86_64-w64-mingw32-gcc", "x86_64-w64-mingw32-g++", "x86_64-w64-mingw32-ar"]
    } else {
        ["cc", "c++", "ar"]
    };
    let wrapper = settings.wrapper.as_ref().and_then(|wrapper| environment.find(wrapper));
    for program in words.chain(usual).filter_map(|word| environment.find(word.into())) {
        if Some(&program) != wrapper.as_ref() && !digests.contains_key(&program) {
            let version = toolchain::version(environment, "", &program).unwrap_or_default();
            digests
                .insert(program.clone(), Sha256::of(format!("{version} {}", of_program(&program))));
        }
    }
    digests
}

/// All of a script, and enough of a compiler to tell two builds of it apart.
pub fn of_program(file: &Utf8Path) -> Sha256 {
    Sha256::of(files::read_start(file, files::MIB).unwrap_or_default())
}
