use std::{collections::VecDeque, fmt};

const HEAD: usize = 100_000;
const TAIL: usize = 100_000;
const LONGEST_LINE: usize = 20_000;

/// The first and the last lines of a text of any length.
#[derive(Default)]
pub struct Capture {
    head: String,
    left_out: usize,
    tail: VecDeque<String>,
    tail_size: usize,
}

impl Capture {
    pub fn push(&mut self, line: &str) {
        let kept = &line[..line.floor_char_boundary(LONGEST_LINE)];
        let line = [
            kept,
            if kept.len() < line.len() {
                " […]\n"
            } else {
                "\n"
            },
        ]
        .concat();
        if self.tail.is_empty() && self.head.len() + line.len() <= HEAD {
            self.head.push_str(&line);
            return;
        }
        self.tail_size += line.len();
        self.tail.push_back(line);
        while self.tail_size > TAIL {
            let size = self.tail.pop_front().map_or(0, |line| line.len());
            self.tail_size -= size;
            self.left_out += usize::from(size > 0);
        }
    }

    /// Adds the lines of `other`, each part passed through `edit`, without blank lines at either end.
    pub fn append(&mut self, other: &Self, edit: impl Fn(&str) -> String) {
        let tail: String = other.tail.iter().map(String::as_str).collect();
        let mut add = |text: &str, left_out| {
            edit(text)
                .trim_matches('\n')
                .lines()
                .for_each(|line| self.push(line));
            if left_out > 0 {
                // An empty entry closes the head.
                self.left_out +=
                    left_out + self.tail.iter().filter(|line| !line.is_empty()).count();
                self.tail = VecDeque::from([String::new()]);
                self.tail_size = 0;
            }
        };
        if other.left_out == 0 {
            add(&(other.head.clone() + &tail), 0);
        } else {
            add(&other.head, other.left_out);
            add(&tail, 0);
        }
    }
}

impl fmt::Display for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.head)?;
        if self.left_out > 0 {
            writeln!(
                f,
                "\n[… {} lines left out; the log has them all …]\n",
                self.left_out
            )?;
        }
        self.tail.iter().try_for_each(|line| f.write_str(line))
    }
}
