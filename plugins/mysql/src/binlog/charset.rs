//! The servers' character sets.

use std::borrow::Cow;

use encoding_rs::Encoding;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Charset {
    /// Nothing says whether the bytes are text.
    #[default]
    Unknown,
    Binary,
    Utf8,
    Utf32,
    /// With the characters that the servers have in place of the encoding's.
    Other(&'static Encoding, &'static [(char, char)]),
    /// One of the old sets of which only the ASCII part can be decoded.
    Rare,
}

impl Charset {
    /// The set with this name, or of the collation with this name.
    pub fn named(name: &str) -> Option<Self> {
        use encoding_rs::*;
        let name = name.split('_').next()?;
        let encoding = match name {
            "binary" => return Some(Self::Binary),
            "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => return Some(Self::Utf8),
            "utf32" => return Some(Self::Utf32),
            "armscii8" | "cp850" | "cp852" | "dec8" | "geostd8" | "hp8" | "keybcs2" | "macce"
            | "swe7" => return Some(Self::Rare),
            "latin1" => WINDOWS_1252,
            "latin2" => ISO_8859_2,
            "latin5" => WINDOWS_1254,
            "latin7" => ISO_8859_13,
            "greek" => ISO_8859_7,
            "hebrew" => ISO_8859_8,
            "cp1250" => WINDOWS_1250,
            "cp1251" => WINDOWS_1251,
            "cp1256" => WINDOWS_1256,
            "cp1257" => WINDOWS_1257,
            "cp866" => IBM866,
            "koi8r" => KOI8_R,
            "koi8u" => KOI8_U,
            "macroman" => MACINTOSH,
            "tis620" => WINDOWS_874,
            "big5" => BIG5,
            "gb2312" | "gbk" => GBK,
            "gb18030" => GB18030,
            "sjis" | "cp932" => SHIFT_JIS,
            "ujis" | "eucjpms" => EUC_JP,
            "euckr" => EUC_KR,
            "ucs2" | "utf16" => UTF_16BE,
            "utf16le" => UTF_16LE,
            _ => return None,
        };
        Some(Self::Other(encoding, amendments(name)))
    }

    pub fn of_collation(id: u64) -> Self {
        name_of_collation(id).and_then(Self::named).unwrap_or_default()
    }

    /// The text, in `scratch` if it has to be converted, or `None` if the bytes are not such text.
    #[inline]
    pub fn decode<'a>(self, bytes: &'a [u8], scratch: &'a mut Vec<u8>) -> Option<&'a str> {
        let utf8 = match self {
            Self::Unknown | Self::Binary | Self::Utf8 => bytes,
            Self::Rare => Some(bytes).filter(|bytes| bytes.is_ascii())?,
            Self::Other(set, _) if set.is_ascii_compatible() && bytes.is_ascii() => bytes,
            Self::Other(set, amendments) => {
                let mut decoder = set.new_decoder_without_bom_handling();
                scratch.resize(decoder.max_utf8_buffer_length(bytes.len())?, 0);
                let (result, _, length) =
                    decoder.decode_to_utf8_without_replacement(bytes, scratch, true);
                (result == encoding_rs::DecoderResult::InputEmpty).then_some(())?;
                scratch.truncate(length);
                if let Some(amended) = amend(str::from_utf8(scratch).ok()?, amendments) {
                    *scratch = amended.into_bytes();
                }
                scratch
            }
            Self::Utf32 => {
                scratch.clear();
                for unit in bytes.chunks(4) {
                    let letter = char::from_u32(u32::from_be_bytes(unit.try_into().ok()?))?;
                    scratch.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
                }
                scratch
            }
        };
        str::from_utf8(utf8).ok()
    }

    /// The text of a statement or a label, in which a byte that has no meaning is replaced.
    pub fn decode_lossy(self, bytes: &[u8]) -> Cow<'_, str> {
        match self {
            Self::Other(set, amendments) => {
                let text = set.decode_without_bom_handling(bytes).0;
                amend(&text, amendments).map_or(text, Cow::Owned)
            }
            Self::Utf32 => self.decode(bytes, &mut Vec::new()).unwrap_or("?").to_owned().into(),
            _ => String::from_utf8_lossy(bytes),
        }
    }
}

/// Where the servers' tables differ from those of the web, which follow Windows.
fn amendments(name: &str) -> &'static [(char, char)] {
    match name {
        "greek" => &[('\u{2018}', '\u{2bd}'), ('\u{2019}', '\u{2bc}')],
        "hebrew" => &[('\u{af}', '\u{203e}')],
        "cp866" => &[('\u{2116}', '\u{207f}'), ('\u{a4}', '\u{b2}')],
        "koi8u" => &[('\u{2219}', '\u{2022}'), ('\u{45e}', '\u{255d}'), ('\u{40e}', '\u{256c}')],
        "big5" => &[
            ('\u{2027}', '\u{2022}'),
            ('\u{fe51}', '\u{ff64}'),
            ('\u{af}', '\u{203e}'),
            ('\u{ff5e}', '\u{223c}'),
            ('\u{2295}', '\u{2641}'),
            ('\u{2299}', '\u{2609}'),
            ('\u{2215}', '\u{ff0f}'),
            ('\u{fe68}', '\u{ff3c}'),
            ('\u{ffe5}', '\u{a5}'),
            ('\u{ffe0}', '\u{a2}'),
            ('\u{ffe1}', '\u{a3}'),
        ],
        "gb2312" => &[('\u{b7}', '\u{30fb}'), ('\u{2014}', '\u{2015}')],
        "sjis" | "ujis" => &[
            ('\u{ff3c}', '\u{5c}'),
            ('\u{ff5e}', '\u{301c}'),
            ('\u{2225}', '\u{2016}'),
            ('\u{ff0d}', '\u{2212}'),
            ('\u{ffe0}', '\u{a2}'),
            ('\u{ffe1}', '\u{a3}'),
            ('\u{ffe2}', '\u{ac}'),
        ],
        _ => &[],
    }
}

/// `None` if nothing changes.
fn amend(text: &str, amendments: &[(char, char)]) -> Option<String> {
    let own = |letter| amendments.iter().find(|(usual, _)| *usual == letter).map(|(_, own)| *own);
    let changes = !amendments.is_empty() && text.chars().any(|letter| own(letter).is_some());
    changes.then(|| text.chars().map(|letter| own(letter).unwrap_or(letter)).collect())
}

/// The name of a collation's character set, in MySQL or MariaDB.
pub fn name_of_collation(id: u64) -> Option<&'static str> {
    Some(match id {
        // MariaDB's NO PAD twins.
        1024..2048 => return name_of_collation(id - 1024),
        45 | 46 | 224..=247 | 255..=323 | 608..=610 | 2304..2560 => "utf8mb4",
        33 | 76 | 83 | 192..=223 | 576..=578 | 2048..2304 => "utf8mb3",
        35 | 90 | 128..=159 | 640..=642 | 2560..2816 => "ucs2",
        54 | 55 | 101..=124 | 672..=674 | 2816..3072 => "utf16",
        60 | 61 | 160..=183 | 736..=738 | 3072..3328 => "utf32",
        56 | 62 => "utf16le",
        63 => "binary",
        11 | 65 => "ascii",
        5 | 8 | 15 | 31 | 47..=49 | 94 => "latin1",
        2 | 9 | 21 | 27 | 77 => "latin2",
        30 | 78 => "latin5",
        20 | 41 | 42 | 79 => "latin7",
        25 | 70 => "greek",
        16 | 71 => "hebrew",
        26 | 34 | 44 | 66 | 99 => "cp1250",
        14 | 23 | 50..=52 => "cp1251",
        57 | 67 => "cp1256",
        29 | 58 | 59 => "cp1257",
        36 | 68 => "cp866",
        7 | 74 => "koi8r",
        22 | 75 => "koi8u",
        39 | 53 => "macroman",
        18 | 89 => "tis620",
        1 | 84 => "big5",
        24 | 86 => "gb2312",
        28 | 87 => "gbk",
        248..=250 => "gb18030",
        13 | 88 => "sjis",
        95 | 96 => "cp932",
        12 | 91 => "ujis",
        97 | 98 => "eucjpms",
        19 | 85 => "euckr",
        32 | 64 => "armscii8",
        4 | 80 => "cp850",
        40 | 81 => "cp852",
        3 | 69 => "dec8",
        92 | 93 => "geostd8",
        6 | 72 => "hp8",
        37 | 73 => "keybcs2",
        38 | 43 => "macce",
        10 | 82 => "swe7",
        _ => return None,
    })
}
