//! What the `rustc` workload compiles and links: generic code from the standard library.
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::sync::mpsc;

fn main() {
    let (sender, receiver) = mpsc::channel();
    let reader = std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    let mut counts: HashMap<String, usize> = HashMap::new();
    for line in receiver {
        for word in line.split_whitespace() {
            *counts.entry(word.to_lowercase()).or_default() += 1;
        }
    }
    let mut by_count: BTreeMap<usize, Vec<&String>> = BTreeMap::new();
    for (word, count) in &counts {
        by_count.entry(*count).or_default().push(word);
    }
    by_count.values_mut().for_each(|words| words.sort());
    let heap: BinaryHeap<_> = by_count.into_iter().collect();
    println!("{:?} {:#?}", reader.join(), heap.into_sorted_vec());
}
