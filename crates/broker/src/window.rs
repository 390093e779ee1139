//! How many reads one service of one cloud account takes at once without slowing.
//!
//! A provider hides a refusal: it waits and tries again. So all that shows of throttling is a read that takes longer
//! than others of its type.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

/// Terraform's own `-parallelism`.
pub const ORDINARY: usize = 10;
/// For all runs together.
const MOST: f64 = 160.0;
/// The limit comes to rest where one read in forty is slow. Some are slow by nature, and must not close it.
const GAIN: f64 = 0.1;
const LOSS: f64 = 4.0;
const SAMPLES: usize = 15;

pub struct Window {
    limit: f64,
    /// Until then the limit doubles with each round of answers.
    has_slowed: bool,
    /// The reads in flight, and those of them that are beyond a run's ten.
    width: usize,
    extra: usize,
    /// By type, from when no extra read could have slowed them.
    times: HashMap<String, VecDeque<Duration>>,
}

/// A read in flight.
pub struct Read {
    kind: String,
    is_extra: bool,
    /// There were extra reads when it began.
    pub is_crowded: bool,
    /// It is slow if it takes longer. `None` for the first of its type.
    pub due: Option<Duration>,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            limit: ORDINARY as f64,
            has_slowed: false,
            width: 0,
            extra: 0,
            times: HashMap::new(),
        }
    }
}

impl Window {
    pub fn has_room(&self) -> bool {
        (self.width + 1) as f64 <= self.limit
    }

    pub fn is_crowded(&self) -> bool {
        self.extra > 0
    }

    pub fn begin(&mut self, kind: &str, is_extra: bool) -> Read {
        self.width += 1;
        self.extra += usize::from(is_extra);
        let due = self.times.get(kind).map(|times| {
            let mut times = Vec::from(times.clone());
            times.sort_unstable();
            // A low quantile, since the service may have been throttling all along.
            times[(times.len() - 1) / 4].mul_f64(1.5) + Duration::from_millis(250)
        });
        Read {
            kind: kind.to_owned(),
            is_extra,
            is_crowded: self.is_crowded(),
            due,
        }
    }

    /// A read is overdue, or has failed. It is told at once, since more reads would make it worse.
    pub fn back_off(&mut self) {
        self.has_slowed = true;
        self.limit = (self.limit - LOSS).max(0.0);
    }

    pub fn answered(&mut self, read: &Read, took: Duration) {
        if read.due.is_some_and(|due| took <= due) {
            let gain = if self.has_slowed { GAIN } else { 1.0 };
            // A limit that nobody uses proves nothing.
            let proven = self.limit.max(2.0 * self.width as f64);
            self.limit = (self.limit + gain).min(proven).min(MOST);
        }
        if !read.is_crowded || !self.times.contains_key(&read.kind) {
            let times = self.times.entry(read.kind.clone()).or_default();
            times.truncate(SAMPLES - 1);
            times.push_front(took);
        }
    }

    pub fn end(&mut self, read: &Read) {
        self.width -= 1;
        self.extra -= usize::from(read.is_extra);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROMPT: Duration = Duration::from_millis(400);

    /// One run that always has reads waiting. Returns each round's width, and how many reads were slow.
    fn rounds(
        window: &mut Window,
        count: usize,
        mut is_slow: impl FnMut(usize) -> bool,
    ) -> (Vec<usize>, usize) {
        let (mut widths, mut slow) = (Vec::new(), 0);
        for _ in 0..count {
            let mut reads = Vec::new();
            while reads.len() < ORDINARY || (reads.len() < 80 && window.has_room()) {
                reads.push(window.begin("a", reads.len() >= ORDINARY));
            }
            widths.push(reads.len());
            for (place, read) in reads.iter().enumerate() {
                let took = if is_slow(place) { 4 * PROMPT } else { PROMPT };
                if read.due.is_some_and(|due| took > due) {
                    window.back_off();
                    slow += 1;
                }
                window.answered(read, took);
            }
            reads.iter().for_each(|read| window.end(read));
        }
        (widths, slow)
    }

    #[test]
    fn it_opens_while_answers_are_prompt() {
        let (widths, _) = rounds(&mut Window::default(), 6, |_| false);
        assert_eq!(widths, [10, 10, 20, 40, 80, 80]);
    }

    #[test]
    fn it_stays_near_what_a_service_can_take() {
        for capacity in [6, 10, 15, 30, 60] {
            let mut window = Window::default();
            rounds(&mut window, 8, |place| place >= capacity);
            let (widths, slow) = rounds(&mut window, 200, |place| place >= capacity);
            let reads: usize = widths.iter().sum();
            if capacity < ORDINARY {
                assert_eq!(reads, 200 * ORDINARY);
            } else {
                assert!(slow * 35 < reads, "{slow} of {reads} at {capacity}");
                assert!(reads > 200 * capacity * 2 / 3, "{widths:?}");
            }
        }
    }

    #[test]
    fn a_few_reads_that_are_slow_by_nature_do_not_close_it() {
        let mut random = fastrand::Rng::with_seed(3);
        let (widths, _) = rounds(&mut Window::default(), 100, |_| random.u32(..100) == 0);
        assert!(widths[60..].iter().all(|width| *width > 50), "{widths:?}");
    }

    #[test]
    fn it_closes_when_a_service_slows_and_takes_the_new_pace_for_usual() {
        let mut window = Window::default();
        rounds(&mut window, 6, |_| false);
        let (widths, _) = rounds(&mut window, 40, |_| true);
        assert_eq!(widths[..3], [80, 10, 10]);
        assert!(widths[39] > 20, "{widths:?}");
    }

    #[test]
    fn a_small_project_leaves_no_wide_limit() {
        let mut window = Window::default();
        for _ in 0..1000 {
            let read = window.begin("a", false);
            window.answered(&read, PROMPT);
            window.end(&read);
        }
        assert_eq!(rounds(&mut window, 1, |_| false).0, [ORDINARY]);
    }
}
