//! The words of parameters that submits have changed, on which new schedules do not rely.

/// Parameters of one size are mostly of one struct, so a word that changes in one is taken to change in all of them.
#[derive(Clone, Default)]
pub struct Restless {
    /// For each size in bytes, whether each word has changed.
    sizes: Vec<(usize, Vec<bool>)>,
    /// How many have.
    pub count: usize,
}

impl Restless {
    /// Notes the words in which two values of a parameter differ.
    #[inline]
    pub fn add(&mut self, old: &[u8], new: &[u8]) {
        let place = self.sizes.binary_search_by_key(&new.len(), |it| it.0).unwrap_or_else(|place| {
            self.sizes.insert(place, (new.len(), vec![false; new.len() / 4]));
            place
        });
        let pairs = old.as_chunks::<4>().0.iter().zip(new.as_chunks::<4>().0);
        for (has_changed, (old, new)) in self.sizes[place].1.iter_mut().zip(pairs) {
            self.count += usize::from(!*has_changed && old != new);
            *has_changed |= old != new;
        }
    }

    pub fn contains(&self, size: u64, offset: u64) -> bool {
        self.sizes.iter().any(|it| it.0 as u64 == size && it.1.get(offset as usize / 4) == Some(&true))
    }
}
