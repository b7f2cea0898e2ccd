//! An interactive flame graph as one HTML file, and the data that it and `inflight ui` draw.

use std::io::{self, Write};

use inflight_proto::v1;
use serde::Serialize;

use super::printable;
use crate::profile::{Profile, ROOT};
use crate::query::{CallTree, Side};

const PAGE: &str = include_str!("../../web/standalone.html");
const STYLES: [&str; 2] =
    [include_str!("../../web/theme.css"), include_str!("../../web/flame.css")];
const SCRIPTS: [&str; 6] = [
    include_str!("../../web/dom.js"),
    include_str!("../../web/format.js"),
    include_str!("../../web/flame-tree.js"),
    include_str!("../../web/flame-painter.js"),
    include_str!("../../web/flame.js"),
    include_str!("../../web/standalone.js"),
];

/// `Graph` in `web/types.d.ts`. The lists are by frame, and start with the root.
#[derive(Serialize)]
pub struct Graph {
    names: Vec<String>,
    /// How much lower the caller's index is.
    callers: Vec<u32>,
    name_indexes: Vec<u32>,
    side: GraphSide,
    base: Option<GraphSide>,
    /// In a comparison, 1 for each change that is more than noise.
    is_change: Vec<u8>,
    is_share: bool,
}

#[derive(Serialize)]
struct GraphSide {
    coverage: Option<v1::Coverage>,
    /// With the callees'.
    counts: Vec<u64>,
    /// In a comparison, the root's amount on the scale that both sides share.
    amount: f64,
}

impl Graph {
    pub fn new(profile: &Profile, base: Option<&Profile>) -> Self {
        let tree = CallTree::new(profile, base);
        let comparison = tree.base.as_ref().map(|it| &it.1);
        let amounts = comparison.map_or([0.0; 2], |it| it.amounts(tree.totals(ROOT)));
        let side = |Side { coverage, totals }: &Side, amount| GraphSide {
            coverage: coverage.clone().into(),
            counts: totals.iter().map(|&weight| coverage.count(weight)).collect(),
            amount,
        };
        let frames = || (0u32..).zip(&tree.stacks.0);
        let changes =
            comparison.map(|it| frames().map(|(at, _)| u8::from(!it.is_noise(tree.totals(at)))));
        Self {
            names: tree.names.iter().map(printable).collect(),
            callers: frames().map(|(index, frame)| index - frame.caller).collect(),
            name_indexes: frames().map(|(_, frame)| frame.location).collect(),
            side: side(&tree.side, amounts[1]),
            base: tree.base.as_ref().map(|it| side(&it.0, amounts[0])),
            is_change: changes.into_iter().flatten().collect(),
            is_share: comparison.is_some_and(|it| it.is_share),
        }
    }
}

pub fn write(profile: &Profile, base: Option<&Profile>, out: &mut dyn Write) -> io::Result<()> {
    // Only a less-than sign could end the script element.
    let data = serde_json::to_string(&Graph::new(profile, base))?.replace('<', "\\u003c");
    // The modules become one, in the order in which they import each other.
    let lines = SCRIPTS.iter().flat_map(|script| script.split_inclusive('\n'));
    let script: String = lines.filter(|line| !line.starts_with("import ")).collect();
    for (index, piece) in PAGE.split("/* filled in */").enumerate() {
        out.write_all(piece.as_bytes())?;
        match index {
            0 => out.write_all(STYLES.concat().as_bytes())?,
            1 => out.write_all(data.as_bytes())?,
            2 => out.write_all(script.as_bytes())?,
            _ => {}
        }
    }
    Ok(())
}
