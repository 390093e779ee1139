//! Terraform's warnings, which a saved plan does not hold.

use landfall_core::outcome::Warning;

const MOST: usize = 50;
const LONGEST: usize = 400;

#[derive(Default)]
pub struct Warnings {
    pub all: Vec<Warning>,
    /// The last one's first paragraph has not ended.
    is_open: bool,
}

impl Warnings {
    /// With colours, Terraform draws a bar down the side of each.
    pub fn push(&mut self, line: &str) {
        let line = line
            .strip_prefix('│')
            .map_or(line, |rest| rest.strip_prefix(' ').unwrap_or(rest));
        // Half of a secret would no longer be known for one.
        let line = match &line[..line.floor_char_boundary(LONGEST)] {
            whole if whole.len() == line.len() => whole,
            start => start.rsplit_once(' ').map_or("…", |(words, _)| words),
        };
        if let Some(title) = line.strip_prefix("Warning: ") {
            self.is_open = self.all.len() < MOST;
            self.all.extend(self.is_open.then(|| Warning {
                title: title.trim().to_owned(),
                ..Warning::default()
            }));
            return;
        }
        let Some(warning) = self.all.last_mut().filter(|_| self.is_open) else {
            return;
        };
        if line.starts_with('╵') || warning.detail.len() >= LONGEST {
            self.is_open = false;
        } else if line.trim().is_empty() {
            self.is_open = warning.detail.is_empty();
        } else if !warning.detail.is_empty() {
            warning.detail += &format!(" {}", line.trim());
        } else if let Some(place) = place(line) {
            warning.place = Some(place);
        } else if !is_excerpt(line) {
            warning.detail = line.trim().to_owned();
        }
    }
}

/// From `  on main.tf line 3, in …`.
fn place(line: &str) -> Option<String> {
    let (file, rest) = line.strip_prefix("  on ")?.split_once(" line ")?;
    Some(format!("{file}:{}", rest.split([',', ':']).next()?))
}

/// The code and the values in it. A line's number is padded to four digits.
fn is_excerpt(line: &str) -> bool {
    let is_number = |text: &str| text.parse::<u32>().is_ok_and(|it| it > 999);
    line.starts_with(' ') || line.split_once(':').is_some_and(|it| is_number(it.0))
}
