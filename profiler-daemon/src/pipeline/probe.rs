//! Finds out whether a process has a runtime, before its stack is walked.

use std::rc::Rc;

use profiler_common::record::Sample;

use crate::process::{Files, ImageRef};
use crate::runtimes::{self, Library, Runtimes};
use crate::unwind::{Lookup, Rules};

/// Says whether that is known now. Otherwise a file or an answer of the worker's is on its way.
pub fn probe(
    sample: &Sample,
    image: &ImageRef,
    files: &mut Files,
    rules: &mut Rules,
    runtimes: &mut Runtimes,
) -> bool {
    let state = image.borrow();
    if runtimes.knows(sample.process_key, files.binaries()) || state.has_no_runtime {
        return true;
    }
    let (mut is_known, mut found) = (true, None);
    for mapping in state.space.mappings() {
        let Some(file) = &mapping.file else { continue };
        if !state.executable.as_ref().is_some_and(|it| Rc::ptr_eq(it, file))
            && !runtimes::may_hold_runtime(file.name())
        {
            continue;
        }
        match files.want(file, mapping, sample.pid).map(|id| (id, rules.exports(id))) {
            None | Some((_, Lookup::Pending)) => is_known = false,
            Some((id, Lookup::Found(exports))) => {
                let base = mapping.start.wrapping_sub(mapping.offset.into());
                found = found.into_iter().chain([(exports, id, base)]).min_by_key(|it| it.0.found);
            }
            Some((_, Lookup::Fails(_))) => {}
        }
    }
    drop(state);
    match found {
        _ if !is_known => {}
        Some((exports, file, base)) => {
            runtimes.add(&Library { exports: &exports, file, base }, image, sample)
        }
        None => image.borrow_mut().has_no_runtime = true,
    }
    is_known
}
