//! Symbols as their programmers wrote them. That is slow, so it waits until history is packed, or
//! until someone looks.

use std::borrow::Cow;
use std::fmt::{self, Write};

/// A short symbol can stand for an enormous name.
const MAX_BYTES: usize = 16 << 10;
/// Compilers add these to copies and parts of a function.
const CLONES: [&str; 7] =
    [".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias"];

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

/// The function's qualified name, without parameters, hashes or the suffixes of clones.
pub fn function_name(symbol: &str) -> Cow<'_, str> {
    let symbol = without_clone_suffix(symbol);
    let mut name = Bounded(String::new());
    let is_rust = symbol.starts_with("_R") || has_rust_hash(symbol);
    let written = if is_rust {
        rustc_demangle::try_demangle(symbol).is_ok_and(|it| write!(name, "{it:#}").is_ok())
    } else {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        symbol.starts_with("_Z")
            && cpp_demangle::Symbol::new(symbol)
                .is_ok_and(|it| it.structured_demangle(&mut name, &options).is_ok())
    };
    if written { name.0.into() } else { symbol.into() }
}

/// Rust's older scheme looks like C++'s, with `17h`, sixteen digits and `E` at the end.
fn has_rust_hash(symbol: &str) -> bool {
    symbol.starts_with("_ZN")
        && symbol.ends_with('E')
        && symbol.as_bytes().rchunks(20).next().is_some_and(|it| it.starts_with(b"17h"))
}

fn without_clone_suffix(symbol: &str) -> &str {
    // Go's names have dots of their own, but no clone's suffix is followed by letters alone.
    let is_clone = |(at, _): &(usize, &str)| {
        CLONES.iter().filter_map(|suffix| symbol[*at..].strip_prefix(suffix)).any(|rest| {
            rest.bytes().next().is_none_or(|next| next == b'.' || next.is_ascii_digit())
        })
    };
    let first_dot =
        symbol.match_indices('.').take(if symbol.starts_with('_') { usize::MAX } else { 1 });
    first_dot
        .into_iter()
        .find(is_clone)
        .filter(|(at, _)| *at != 0)
        .map_or(symbol, |(at, _)| &symbol[..at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_read_as_their_source_does() {
        for (symbol, name) in [
            ("_ZN5shape4AreaIdEET_S1_", "shape::Area<double>"),
            ("_ZN5shape4drawEi.cold", "shape::draw"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.42", "core::fmt::write"),
            ("_RNvCs1234_5crate4work", "crate::work"),
            ("parse.isra.0.cold", "parse"),
            ("main.coldStart", "main.coldStart"),
            ("libz.so.1+0x3a0", "libz.so.1+0x3a0"),
            ("_Znot a symbol", "_Znot a symbol"),
        ] {
            assert_eq!(function_name(symbol), name);
        }
    }
}
