//! Short ways to choose.

pub trait Dice {
    fn percent(&mut self, chance: u8) -> bool;

    fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T;

    /// `text`, or nothing.
    fn maybe<'a>(&mut self, chance: u8, text: &'a str) -> &'a str {
        if self.percent(chance) { text } else { "" }
    }
}

impl Dice for fastrand::Rng {
    fn percent(&mut self, chance: u8) -> bool {
        self.u8(..100) < chance
    }

    fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.usize(..choices.len())]
    }
}
