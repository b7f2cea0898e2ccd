//! What people type, and the files of profiles.

use std::io::Read;

use super::{ask_everything, check};
use crate::formats::{self, PPROF};
use crate::profile::Labels;
use crate::query::{self, time};
use crate::symbols::demangle;
use crate::testing::{profile_of, written};

fn read_as(extension: &str, input: &[u8]) -> bool {
    let read = formats::reader_of(extension.as_ref()).unwrap();
    read(&mut { input }).is_ok_and(|it| ask_everything(&vec![it]) != 0)
}

#[test]
fn folded_files() {
    let seed = "# a note\r\nsh;main;parse_[i];read_[k] 12\nnode;[truncated: too deep];f_[j]\t1.5\n";
    check("folded", &[seed], |input| read_as(".folded", input));
}

#[test]
fn pprof_files() {
    let mut profile = profile_of(&[("main;_ZN1a1bEv", 3), ("main;c;c", 1)]);
    profile.samples[0].label_set = profile.label_sets.push(&Labels::join([("process", "sh")]));
    profile.coverage.add(5..9, 4, 0);
    let (packed, mut plain) = (written(&profile, PPROF), Vec::new());
    flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut plain).unwrap();
    check("pprof", &[plain, packed], |input| read_as(".pb.gz", input));
}

#[test]
fn times() {
    let seeds = ["1h 30m ago", "Yesterday 3:12", "2027-01-01T12:00:00-05:00", "2027-03-28 02:30"];
    check("times", &seeds, |input| {
        let (text, now) = (String::from_utf8_lossy(input), "2027-01-02T10:00+01:00[+01:00]");
        let _ = time::duration(&text);
        let parsed = time::timestamp(&text, &now.parse().unwrap());
        parsed.inspect(|it| assert!(query::messages::nanoseconds(*it) > 0)).is_ok()
    });
}

#[test]
fn selectors() {
    check("selectors", &["process=~(ng.*|[a-c]{2,9})+", "Unit != \" a \""], |input| {
        let Ok(matcher) = query::parse_matcher(&String::from_utf8_lossy(input)) else {
            return false;
        };
        let matchers = vec![matcher];
        let selection = Some(inflight_proto::v1::Selection { matchers, ..Default::default() });
        query::Selection::new(&selection).unwrap().matchers[0].admits("nginx")
    });
}

#[test]
fn symbols() {
    let seeds = [
        "_ZNSt6vectorIN5shape4AreaIdEESaIS2_EE9push_backERKS2_.cold",
        "_ZZN1a1fIJiRKcEEEDTcl1gspfp_EEDpOT_ENKUlvE_clEv",
        "_ZN4core3fmt5write17h0123456789abcdefE.llvm.42",
        "_RINvNtCs1234_4core3mem4swapRShEB4_",
    ];
    check("symbols", &seeds, |input| {
        let symbol = String::from_utf8_lossy(input);
        let name = demangle::function_name(&symbol);
        assert!(name.len() <= symbol.len().max(16 << 10));
        name.contains("::")
    });
}
