//! The little of protobuf that the broker reads and writes.

const NESTED: u64 = 2;

pub struct Field<'a> {
    pub number: u64,
    pub value: &'a [u8],
    /// With its tag and its length.
    pub encoded: &'a [u8],
}

/// The number and the raw value of each field of a protobuf message that holds only integers and nested data.
pub fn fields(message: &[u8]) -> Option<Vec<(u64, &[u8])>> {
    Some(
        raw_fields(message)?
            .iter()
            .map(|it| (it.number, it.value))
            .collect(),
    )
}

pub fn raw_fields(mut message: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let start = message;
        let tag = decode(take_varint(&mut message)?);
        let first = take_varint(&mut message)?;
        let value = match tag & 7 {
            0 => first,
            NESTED => message.split_off(..usize::try_from(decode(first)).ok()?)?,
            _ => return None,
        };
        fields.push(Field {
            number: tag >> 3,
            value,
            encoded: &start[..start.len() - message.len()],
        });
    }
    Some(fields)
}

pub fn put_nested(message: &mut Vec<u8>, number: u64, value: &[u8]) {
    put_varint(message, number << 3 | NESTED);
    put_varint(message, value.len() as u64);
    message.extend_from_slice(value);
}

pub fn put_varint(message: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        message.push(value as u8 | 0x80);
        value >>= 7;
    }
    message.push(value as u8);
}

fn take_varint<'a>(message: &mut &'a [u8]) -> Option<&'a [u8]> {
    let last = message.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    message.split_off(..=last)
}

fn decode(varint: &[u8]) -> u64 {
    varint
        .iter()
        .rev()
        .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_split_and_a_cut_message_is_refused() {
        let message = [[0x10, 0x01, 0x32, 0x80, 0x01].as_slice(), &[7; 128]].concat();
        assert_eq!(
            fields(&message),
            Some(vec![(2, [1].as_slice()), (6, &[7; 128])])
        );
        assert!((3..message.len()).all(|length| fields(&message[..length]).is_none()));
    }

    #[test]
    fn what_is_written_is_read_again() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let (number, value) = (rng.u64(1..5000), vec![7; rng.usize(..20_000)]);
            let mut message = Vec::new();
            put_nested(&mut message, number, &value);
            assert_eq!(fields(&message), Some(vec![(number, &*value)]));
        }
    }

    #[test]
    fn no_field_reaches_past_its_message() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let message: Vec<u8> = (0..rng.usize(..24))
                .map(|_| rng.choice([0, 1, 2, 8, 10, 0x80, 0xff]).unwrap())
                .collect();
            let used: usize = fields(&message)
                .into_iter()
                .flatten()
                .map(|(_, value)| value.len() + 1)
                .sum();
            assert!(used <= message.len());
        }
    }
}
