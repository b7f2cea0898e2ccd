//! The labels in a selection, and their values.

use std::collections::BTreeSet;

use inflight_proto::v1::{self, ListLabelNamesRequest, ListLabelNamesResponse};
use inflight_proto::v1::{ListLabelValuesRequest, ListLabelValuesResponse};

use super::source::{Cancel, Scan, Source};
use super::{Result, Selection, limit, top};
use crate::profile::{Labels, key};

pub fn label_names(
    source: &dyn Source,
    request: &ListLabelNamesRequest,
    cancel: &Cancel,
) -> Result<ListLabelNamesResponse> {
    let (selection, mut names) = (&Selection::new(&request.selection)?, BTreeSet::new());
    source.scan(&Scan { selection, group_by: None, stacks: false, cancel }, &mut |part| {
        let label_sets = part.samples.iter().map(|it| Labels(part.label_sets.get(it.label_set)));
        for (name, _) in label_sets.flat_map(Labels::iter) {
            if !names.contains(name) {
                names.insert(name.to_owned());
            }
        }
        Ok(())
    })?;
    // Every task has a PID, which history would be slow to look up.
    if !names.is_empty() && source.keys().contains(key::PID) {
        names.insert(key::PID.to_owned());
    }
    Ok(ListLabelNamesResponse { names: names.into_iter().collect() })
}

pub fn label_values(
    source: &dyn Source,
    request: &ListLabelValuesRequest,
    cancel: &Cancel,
) -> Result<ListLabelValuesResponse> {
    // One of the rows may be of samples with no value.
    let count = (limit(request.limit) as u32).saturating_add(1);
    let rows = busiest(source, &request.selection, &request.label, count, cancel)?;
    let rows = rows.into_iter().filter(|it| !it.name.is_empty());
    let values = rows.map(|it| v1::Share { name: it.name, weight: it.total });
    Ok(ListLabelValuesResponse { values: values.take(limit(request.limit)).collect() })
}

/// The values of a label that have most CPU. One may be empty, for the samples that have none.
pub(super) fn busiest(
    source: &dyn Source,
    selection: &Option<v1::Selection>,
    label: &str,
    limit: u32,
    cancel: &Cancel,
) -> Result<Vec<v1::Cost>> {
    let (kind, label) = (v1::RowKind::Label.into(), label.to_owned());
    let ranking = Some(v1::Ranking { kind, label, limit, ..Default::default() });
    Ok(top(source, &v1::GetTopRequest { selection: selection.clone(), ranking }, cancel)?.rows)
}
