use super::layout::{Edge, Layout, Sketch};

fn lay_out(sizes: Vec<[u32; 2]>, edges: Vec<Edge>) -> Layout {
    let sketch = Sketch { sizes, edges };
    let layout = sketch.lay_out();
    let boxes: Vec<_> = layout.corners.iter().zip(&sketch.sizes).collect();
    for (at, (a, size)) in boxes.iter().enumerate().take(300) {
        let end = |axis: usize| a[axis] + f64::from(size[axis]);
        assert!((0..2).all(|axis| a[axis] >= 0.0 && end(axis) <= layout.size[axis] + 1.0));
        for (b, other) in &boxes[..at] {
            let meets =
                |axis: usize| b[axis] < end(axis) && a[axis] < b[axis] + f64::from(other[axis]);
            assert!(!(meets(0) && meets(1)), "{a:?} is on {b:?}; edges {:?}", sketch.edges);
        }
    }
    layout
}

#[test]
fn boxes_never_overlap_and_every_arrow_is_routed_whatever_the_edges() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let count = random.usize(1..24);
        let sizes = (0..count).map(|_| [random.u32(1..600), random.u32(1..200)]).collect();
        let edges: Vec<_> = (0..random.usize(0..2 * count))
            .map(|_| (random.usize(0..count), random.usize(0..count)))
            .collect();
        let wanted = edges.iter().filter(|(from, to)| from != to).count();
        let routes = lay_out(sizes, edges).routes;
        assert_eq!(routes.iter().map(|route| route.edges.len()).sum::<usize>(), wanted);
    }
}

#[test]
fn two_hundred_boxes_in_a_chain_or_a_fan_keep_the_shape_of_a_screen() {
    let chain = (1..200).map(|at| (at - 1, at)).collect();
    let fan = (1..199).flat_map(|at| [(0, at), (at, 199)]).collect();
    for edges in [chain, fan, Vec::new()] {
        let Layout { size: [width, height], is_tangled, .. } = lay_out(vec![[180, 52]; 200], edges);
        assert!(!is_tangled && (1.0..3.0).contains(&(width / height)), "{width} by {height}");
    }
}

#[test]
fn a_graph_too_large_to_route_is_still_placed() {
    let edges = (2..10_000).flat_map(|at| [(at - 1, at), (at / 2, at)]).collect();
    assert!(lay_out(vec![[180, 52]; 10_000], edges).is_tangled);
}
