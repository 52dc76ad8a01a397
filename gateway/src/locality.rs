//! Locality-aware grouping: which node gets a session. It does no I/O.

use std::time::Duration;

use fastrand::Rng;

/// Shorter round trips differ only by noise, so nodes in one room share by their tasks alone.
const FLOOR: Duration = Duration::from_millis(1);

/// What is known of a node that answers.
#[derive(Clone, Copy)]
pub struct Reach {
    pub tasks: u32,
    pub round_trip: Duration,
}

/// Draws a node with a weight of its tasks over its round trip. `None` stands for one that is unreachable.
///
/// A node with no tasks still passes sessions on, so when none has any, each counts as having one.
pub fn choose(nodes: &[Option<Reach>], rng: &mut Rng) -> Option<usize> {
    let reachable = || nodes.iter().enumerate().filter_map(|(index, node)| Some((index, (*node)?)));
    let fewest = u32::from(reachable().all(|(_, node)| node.tasks == 0));
    let (mut chosen, mut total) = (None, 0.0);
    for (index, Reach { tasks, round_trip }) in reachable() {
        let weight = f64::from(tasks.max(fewest)) / round_trip.max(FLOOR).as_secs_f64();
        total += weight;
        // Each takes the place of those before it by its share of the weight so far.
        if weight > 0.0 && rng.f64() < weight / total {
            chosen = Some(index);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    const DRAWS: u32 = 100_000;

    fn node(tasks: u32, milliseconds: f64) -> Option<Reach> {
        Some(Reach { tasks, round_trip: Duration::from_secs_f64(milliseconds / 1000.0) })
    }

    #[track_caller]
    fn assert_shares<const N: usize>(nodes: [Option<Reach>; N], expected: [f64; N]) {
        let (mut rng, mut counts) = (Rng::with_seed(1), [0; N]);
        (0..DRAWS).for_each(|_| counts[choose(&nodes, &mut rng).unwrap()] += 1);
        let shares = counts.map(|count| f64::from(count) / f64::from(DRAWS));
        // Five standard deviations, which is nothing at all for a share of 0 or 1.
        let leeway = |share: f64| 5.0 * (share * (1.0 - share) / f64::from(DRAWS)).sqrt();
        assert!((0..N).all(|at| (shares[at] - expected[at]).abs() <= leeway(expected[at])), "{shares:?}");
    }

    #[test]
    fn shares_are_tasks_over_round_trips() {
        assert_shares([node(2, 1.0), node(2, 2.0), node(4, 4.0)], [0.5, 0.25, 0.25]);
    }

    #[test]
    fn a_failed_ping_leaves_its_node_out() {
        assert_shares([None, node(2, 2.0), None, node(4, 4.0)], [0.0, 0.5, 0.0, 0.5]);
        assert_eq!(choose(&[None, None], &mut Rng::with_seed(1)), None);
    }

    #[test]
    fn round_trips_below_the_floor_count_alike() {
        assert_shares([node(1, 0.0), node(1, 0.05), node(2, 1.0)], [0.25, 0.25, 0.5]);
    }

    #[test]
    fn a_node_with_no_tasks_is_chosen_only_when_no_reachable_one_has_any() {
        assert_shares([node(0, 1.0), node(1, 300.0), node(0, 0.0)], [0.0, 1.0, 0.0]);
        assert_shares([node(0, 1.0), None, node(0, 3.0)], [0.75, 0.0, 0.25]);
    }

    #[test]
    fn a_reachable_node_is_chosen_whatever_the_extremes() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..10_000 {
            let nodes = [(); 3].map(|()| {
                let tasks = [0, 1, u32::MAX][rng.usize(..3)];
                let round_trip = [Duration::ZERO, FLOOR, Duration::MAX][rng.usize(..3)];
                rng.bool().then_some(Reach { tasks, round_trip })
            });
            let chosen = choose(&nodes, &mut rng).map(|index| nodes[index].unwrap());
            assert_eq!(chosen.is_some(), nodes.iter().any(Option::is_some));
        }
    }
}
