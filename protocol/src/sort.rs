//! A stable sort that is compiled once, for all that is not hot. Each use of the standard one adds 5 KB to an agent.

use std::cmp::Ordering;

pub fn by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    let swaps = swaps(items.len(), &|a, b| compare(&items[a], &items[b]));
    swaps.into_iter().enumerate().for_each(|(place, from)| items.swap(place, from));
}

pub fn by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    by(items, |a, b| key(a).cmp(&key(b)));
}

/// For each place in turn, the one to swap it with.
#[inline(never)]
fn swaps(length: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    if (1..length).all(|place| compare(place - 1, place).is_le()) {
        return Vec::new();
    }
    let mut order: Vec<usize> = (0..length).collect();
    order.sort_by(|&a, &b| compare(a, b));
    for place in 0..length {
        // An item that began in an earlier place has been swapped away from there.
        while order[place] < place {
            order[place] = order[order[place]];
        }
    }
    order
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_sort() {
        for length in 0..200_u32 {
            let mut items: Vec<_> =
                (0..length).map(|place| ((place * place * 7 + length) % 13, place)).collect();
            let mut expected = items.clone();
            expected.sort_by_key(|&(key, _)| key);
            super::by_key(&mut items, |&(key, _)| key);
            assert_eq!(items, expected);
        }
    }
}
