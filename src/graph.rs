//! Cycles in a dependency graph, for config and plans alike.

/// Each cycle found, as a path that ends where it began. `needs[i]` lists what `i` depends on.
/// No vertex is reported in two cycles, so the result is no larger than the graph.
pub fn cycles(needs: &[Vec<usize>]) -> Vec<Vec<usize>> {
    #[derive(Clone, Copy)]
    enum Mark {
        New,
        OnPathAt(usize),
        Done,
    }
    let mut marks = vec![Mark::New; needs.len()];
    let mut found = Vec::new();
    for start in 0..needs.len() {
        if !matches!(marks[start], Mark::New) {
            continue;
        }
        marks[start] = Mark::OnPathAt(0);
        let mut path = vec![(start, needs[start].iter())];
        while let Some((vertex, edges)) = path.last_mut() {
            let Some(&next) = edges.next() else {
                marks[*vertex] = Mark::Done;
                path.pop();
                continue;
            };
            match marks[next] {
                Mark::New => {
                    marks[next] = Mark::OnPathAt(path.len());
                    path.push((next, needs[next].iter()));
                }
                Mark::OnPathAt(at) => {
                    let cycle: Vec<_> = path.drain(at..).map(|step| step.0).chain([next]).collect();
                    cycle.iter().for_each(|&member| marks[member] = Mark::Done);
                    found.push(cycle);
                }
                Mark::Done => {}
            }
        }
    }
    found
}

/// The nodes of a graph with no cycle, each after those that it needs.
pub fn dependencies_first(needs: &[Vec<usize>]) -> Vec<usize> {
    let (mut order, mut is_seen) = (Vec::with_capacity(needs.len()), vec![false; needs.len()]);
    let mut stack: Vec<_> = (0..needs.len()).rev().map(|node| (node, false)).collect();
    while let Some((node, is_done)) = stack.pop() {
        if is_done {
            order.push(node);
        } else if !std::mem::replace(&mut is_seen[node], true) {
            stack.push((node, true));
            stack.extend(needs[node].iter().map(|&need| (need, false)));
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::cycles;

    #[test]
    fn a_diamond_is_no_cycle() {
        assert!(cycles(&[vec![], vec![0], vec![0], vec![1, 2]]).is_empty());
    }

    #[test]
    fn separate_cycles_are_each_reported_with_their_path() {
        assert_eq!(cycles(&[vec![1], vec![2], vec![1], vec![3]]), [vec![1, 2, 1], vec![3, 3]]);
    }
}
