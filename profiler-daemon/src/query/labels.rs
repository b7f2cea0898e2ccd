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
    let ranking = v1::Ranking {
        kind: v1::RowKind::Label.into(),
        label: request.label.clone(),
        // One of the rows may be of samples with no value.
        limit: (limit(request.limit) as u32).saturating_add(1),
        ..Default::default()
    };
    let question =
        v1::GetTopRequest { selection: request.selection.clone(), ranking: Some(ranking) };
    let rows = top(source, &question, cancel)?.rows.into_iter().filter(|it| !it.name.is_empty());
    let values = rows.map(|it| v1::Share { name: it.name, weight: it.total });
    Ok(ListLabelValuesResponse { values: values.take(limit(request.limit)).collect() })
}
