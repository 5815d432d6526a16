//! Exact nearest-neighbour search. One byte a dimension keeps a scan of 100,000 vectors in a few
//! milliseconds, and moves a score by about 0.002.

/// A unit vector: its scale as four bytes, then one signed byte for each dimension.
#[derive(Clone)]
pub struct Vector(pub Vec<u8>);

impl Vector {
    pub fn new(values: &[f32]) -> Vector {
        let length =
            values.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
        let step = values.iter().fold(f32::MIN_POSITIVE, |largest, value| value.abs().max(largest))
            / 127.0;
        let steps = values.iter().map(|value| (value / step).round() as i8 as u8);
        Vector((step / length).to_le_bytes().into_iter().chain(steps).collect())
    }
}

fn similarity(a: &[u8], b: &[u8]) -> f32 {
    let (Some((scale_a, a)), Some((scale_b, b))) = (a.split_first_chunk(), b.split_first_chunk())
    else {
        return 0.0;
    };
    let product = |(a, b): (&u8, &u8)| i32::from(i16::from(*a as i8) * i16::from(*b as i8));
    let sum = a.iter().zip(b).map(product).fold(0, i32::wrapping_add);
    sum as f32 * f32::from_le_bytes(*scale_a) * f32::from_le_bytes(*scale_b)
}

/// The vectors of one memory. An entry has one for each of its passages, side by side.
#[derive(Default)]
pub struct Index {
    entries: Vec<u128>,
    vectors: Vec<u8>,
}

impl Index {
    pub fn add(&mut self, entry: u128, vector: &[u8]) {
        self.entries.push(entry);
        self.vectors.extend_from_slice(vector);
    }

    pub fn last_entry(&self) -> Option<u128> {
        self.entries.last().copied()
    }

    pub fn bytes(&self) -> usize {
        self.vectors.len()
    }

    /// Whether vectors of this size can be compared with those that are here.
    pub fn suits(&self, vector: &[u8]) -> bool {
        self.vectors.len() == self.entries.len() * vector.len()
    }

    /// The best entries, best first, and of equals the newest. `left_out` is in order.
    pub fn search(
        &self,
        query: &Vector,
        most: usize,
        least_score: f32,
        left_out: &[u128],
    ) -> Vec<(u128, f32)> {
        let mut best: Vec<(u128, f32)> = Vec::new();
        // Oldest first, since the processor reads ahead far better in that direction.
        for (&entry, vector) in self.entries.iter().zip(self.vectors.chunks_exact(query.0.len())) {
            let score = similarity(vector, &query.0);
            if score >= least_score
                && best.get(most - 1).is_none_or(|worst| score >= worst.1)
                && best.iter().all(|found| found.0 != entry || score > found.1)
                && left_out.binary_search(&entry).is_err()
            {
                best.retain(|found| found.0 != entry);
                best.insert(best.partition_point(|found| found.1 > score), (entry, score));
                best.truncate(most);
            }
        }
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_score_is_the_cosine_and_an_entry_counts_once_by_its_best_passage() {
        let mut index = Index::default();
        for (entry, vector) in [
            (1, [0.0, 5.0]),
            (2, [3.0, 4.0]),
            (2, [8.0, 6.0]),
            (3, [2.0, 0.0]),
            (4, [-1.0, 0.0]),
            (5, [0.0, 0.0]),
        ] {
            index.add(entry, &Vector::new(&vector).0);
        }
        let found = index.search(&Vector::new(&[7.0, 0.0]), 3, 0.5, &[]);
        assert_eq!(
            found
                .iter()
                .map(|(entry, score)| (*entry, (score * 100.0).round()))
                .collect::<Vec<_>>(),
            [(3, 100.0), (2, 80.0)]
        );
        index.add(6, &Vector::new(&[1.0, 0.0]).0);
        assert_eq!(index.search(&Vector::new(&[7.0, 0.0]), 1, 0.5, &[])[0].0, 6);
    }
}
