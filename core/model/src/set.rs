//! A set of numbers below 16, packed small.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Set(u16);

impl Set {
    pub fn has(self, number: u8) -> bool {
        self.0 >> number & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn set(&mut self, number: u8, member: bool) {
        self.0 = self.0 & !(1 << number) | u16::from(member) << number;
    }

    pub fn keep(&mut self, these: Self) {
        self.0 &= these.0;
    }

    pub fn iter(self) -> impl Iterator<Item = u8> {
        let end = (u16::BITS - self.0.leading_zeros()) as u8;
        (0..end).filter(move |&number| self.has(number))
    }
}

impl FromIterator<u8> for Set {
    fn from_iter<I: IntoIterator<Item = u8>>(numbers: I) -> Self {
        Self(
            numbers
                .into_iter()
                .fold(0, |bits, number| bits | 1 << number),
        )
    }
}
