//! The little of protobuf that the broker reads.

/// The number and the raw value of each field of a protobuf message that holds only integers and nested data.
pub fn fields(mut message: &[u8]) -> Option<Vec<(u64, &[u8])>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let tag = decode(take_varint(&mut message)?);
        let first = take_varint(&mut message)?;
        let value = match tag & 7 {
            0 => first,
            2 => message.split_off(..usize::try_from(decode(first)).ok()?)?,
            _ => return None,
        };
        fields.push((tag >> 3, value));
    }
    Some(fields)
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
    use super::fields;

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
