//! .NET, through the map that it writes under `DOTNET_PerfMapEnabled`. ReadyToRun code is in files,
//! which the workers read.

use super::published::{Dialect, Published};
use super::{Kind, Library, Line, Name, Opened};

pub(super) const KIND: Kind = Kind {
    name: ".NET",
    library: "libcoreclr.",
    symbol: "coreclr_initialize",
    exports: &[],
    generates_code: true,
    open,
};

pub(super) const DIALECT: Dialect = Dialect {
    no_map: "it needs DOTNET_PerfMapEnabled=1",
    is_dotnet: true,
    is_function: |entry| entry.contains("::"),
    name,
};

const TIERS: [(&str, &str); 7] = [
    ("QuickJitted", "[.NET tier 0]"),
    ("InstrumentedTier", "[.NET tier 0, instrumented]"),
    ("OptimizedTier1OSR", "[.NET tier 1, on-stack replacement]"),
    ("InstrumentedTierOptimized", "[.NET tier 1, instrumented]"),
    ("OptimizedTier1", "[.NET tier 1]"),
    ("Optimized", "[.NET optimised]"),
    ("MinOptJitted", "[.NET not optimised]"),
];

fn open(_: &Library) -> Opened {
    Opened {
        version: String::new(),
        own_code: Vec::new(),
        runtime: Ok(Box::new(Published::new(&DIALECT))),
    }
}

/// From `int32 [Assembly] Space.Class::Method(int32)[OptimizedTier1]`. The assembly stands for the file.
fn method(entry: &str) -> Option<Name> {
    let tiered = entry.strip_suffix(']').and_then(|it| it.rsplit_once('['));
    let (signature, tier) = tiered.unwrap_or((entry, ""));
    let (owner, method) = signature.split_once("::")?;
    let (before, class) = owner.rsplit_once("] ")?;
    // As in ReadyToRun code, all instances of a generic class have one name.
    let function = format!("{}.{}", class.split('[').next()?, method.split_once('(')?.0).into();
    let tier = TIERS.iter().find(|it| it.0 == tier).map_or("[.NET]", |it| it.1);
    Some(Name {
        tier,
        lines: vec![Line { function, file: before.rsplit_once('[')?.1.into(), line: 0 }],
    })
}

fn name(entry: &str) -> Name {
    let stub =
        || entry.strip_suffix('>').and_then(|it| it.rsplit_once('<')).map_or(entry, |it| it.1);
    method(entry).unwrap_or_else(|| Name::plain("[.NET stub]", stub()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_method_has_one_name_in_every_tier(
            result in r"void|instance int32\[\]|class \[A\]B\.C`1<!0>", class in r"[A-Z][a-z.+<>]{0,9}(`1\[System\.__Canon\])?",
            method in r"\.?[A-Za-z<>_]{1,9}", arguments in r"(int32\[\],class \[A\]B)?", tier in 0..TIERS.len(),
        ) {
            let named = name(&format!("{result} [My.Lib] {class}::{method}({arguments})[{}]", TIERS[tier].0));
            prop_assert_eq!(&*named.lines[0].function, format!("{}.{method}", class.trim_end_matches("[System.__Canon]")));
            prop_assert_eq!((&*named.lines[0].file, named.tier), ("My.Lib", TIERS[tier].1));
        }
    }
}
