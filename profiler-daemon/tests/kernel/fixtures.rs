//! The programs that the tests profile.

#[path = "../support/fixtures.rs"]
mod shared;

pub use shared::{build, portable, source};

/// The command for one mode of `hostile.c`.
pub fn hostile(mode: &str) -> String {
    format!("{} {mode}", build("hostile", "gcc", "hostile.c", ""))
}

/// Two libraries that differ only in the name of a function.
pub fn plugins() -> [String; 2] {
    ["a", "b"].map(|it| {
        let flags = format!("-shared -fPIC -DWORK=work_{it}");
        build(&format!("plugin-{it}.so"), "gcc", "plugin.c", &flags)
    })
}

/// `cargo xtask vm` runs this to get them.
#[test]
fn every_guest_fixture_builds() {
    for (name, ..) in shared::PORTABLE {
        assert!(std::fs::read(portable(name)).unwrap().starts_with(b"\x7fELF"));
    }
}
