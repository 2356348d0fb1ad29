//! MySQL's JSON holds decimals, dates and bytes that its text turns into doubles and strings.
//!
//! An image is the document's text. If it has such scalars, a NUL follows, and then a JSON array of
//! `"<position> <type>"`. Position 1 is the root; then come the members of every object, and then the
//! elements of every array, in the order in which MySQL's `$**` visits them.

use std::ops::Range;

use super::encoding::text;

/// An expression for the image of `column`.
pub(super) fn read(column: &str) -> String {
    let document = format!("CAST({column} AS BINARY)");
    let again = format!("CAST(CONVERT({column} USING utf8mb4) AS JSON)");
    let part = |path: &str| format!("IFNULL(JSON_EXTRACT({column}, '{path}'), JSON_ARRAY())");
    // MySQL's parser may miss the last bit of a double.
    let types = format!(
        "(SELECT JSON_ARRAYAGG(CONCAT(tutti_n, ' ', REPLACE(JSON_TYPE(tutti_v), 'TIMESTAMP', 'DATETIME'))) \
         FROM JSON_TABLE(JSON_MERGE_PRESERVE(JSON_ARRAY({column}), {}, {}), '$[*]' \
         COLUMNS (tutti_n FOR ORDINALITY, tutti_v JSON PATH '$')) tutti_json \
         WHERE JSON_TYPE(tutti_v) NOT IN ('OBJECT', 'ARRAY', 'STRING', 'INTEGER', 'UNSIGNED INTEGER', 'BOOLEAN', 'NULL') \
         AND (JSON_TYPE(tutti_v) <> 'DOUBLE' OR CAST(CONVERT(tutti_v USING utf8mb4) AS JSON) <> tutti_v))",
        part("$**.*"),
        part("$**[*]"),
    );
    let same_size = format!("JSON_STORAGE_SIZE({again}) = JSON_STORAGE_SIZE(JSON_EXTRACT({column}, '$'))");
    let plain = format!("LOCATE('.', {document}) = 0 AND {again} = {column} AND {same_size}");
    format!("CONCAT({document}, IF({plain}, '', IFNULL(CONCAT(X'00', CAST({types} AS BINARY)), '')))")
}

/// The text in an image.
pub(super) fn document(image: &[u8]) -> &[u8] {
    image.split(|&byte| byte == 0).next().unwrap_or(image)
}

/// Whether the text alone gives the value back.
pub(super) fn is_plain(image: &[u8]) -> bool {
    !image.contains(&0)
}

/// An expression for the value of `image`, given one for its text; `None` if SQL cannot make that value.
pub(super) fn rebuild(image: &[u8], source: &str) -> Option<String> {
    let Some((document, types)) = str::from_utf8(image).ok()?.split_once('\0') else {
        return Some(source.to_owned());
    };
    let nodes = nodes(document)?;
    let mut order: Vec<_> = (0..nodes.len()).collect();
    order.sort_by_key(|&at| nodes[at].parent.map(|parent| (nodes[at].key.is_none(), parent)));
    let mut sql = format!("JSON_SET({source}");
    for entry in types.split('"').skip(1).step_by(2) {
        let (position, kind) = entry.split_once(' ')?;
        let at = *order.get(position.parse::<usize>().ok()?.checked_sub(1)?)?;
        let value = scalar(kind, document.get(nodes[at].text.clone())?)?;
        sql += &format!(", {}, {value}", text(path(document, &nodes, at).as_bytes()));
    }
    Some(sql + ")")
}

fn scalar(kind: &str, spelled: &str) -> Option<String> {
    let inner = spelled.trim_matches('"');
    let cast = |to: &str| format!("CAST({} AS {to})", text(inner.as_bytes()));
    Some(match kind {
        "DECIMAL" => {
            let scale = inner.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            let digits = inner.trim_start_matches(['-', '0']).bytes().filter(u8::is_ascii_digit).count();
            (digits <= 65 && scale <= 30).then(|| cast(&format!("DECIMAL({}, {scale})", digits.max(1))))?
        }
        "DOUBLE" | "DATE" => cast(kind),
        "DATETIME" | "TIME" => cast(&format!("{kind}(6)")),
        "BLOB" => {
            let encoded = inner.strip_prefix("base64:type15:").filter(|encoded| encoded.len() < 20_000)?;
            let encoded = encoded.replace("\\n", "");
            format!("CAST(FROM_BASE64({}) AS BINARY)", text(encoded.as_bytes()))
        }
        _ => return None,
    })
}

/// One value of a document.
struct Node {
    parent: Option<usize>,
    /// Its quoted name, if its parent is an object.
    key: Option<Range<usize>>,
    index: usize,
    /// A scalar's spelling.
    text: Range<usize>,
}

/// Every value, parents before their children.
fn nodes(document: &str) -> Option<Vec<Node>> {
    let bytes = document.as_bytes();
    let (mut nodes, mut open, mut key) = (Vec::new(), Vec::<(usize, usize)>::new(), None);
    let mut at = 0;
    while let Some(&first) = bytes.get(at) {
        let start = at;
        at += 1;
        match first {
            b' ' | b',' | b':' => continue,
            b'}' | b']' => {
                open.pop()?;
                continue;
            }
            b'{' | b'[' => {}
            b'"' => {
                while *bytes.get(at)? != b'"' {
                    at += if bytes[at] == b'\\' { 2 } else { 1 };
                }
                at += 1;
            }
            _ => at += bytes[at..].iter().take_while(|byte| !b",]}".contains(byte)).count(),
        }
        if first == b'"' && bytes.get(at) == Some(&b':') {
            key = Some(start..at);
            continue;
        }
        let (parent, index) = open.last_mut().map_or((None, 0), |(parent, children)| {
            *children += 1;
            (Some(*parent), *children - 1)
        });
        if matches!(first, b'{' | b'[') {
            open.push((nodes.len(), 0));
        }
        nodes.push(Node { parent, key: key.take(), index, text: start..at });
    }
    Some(nodes)
}

fn path(document: &str, nodes: &[Node], at: usize) -> String {
    let chain = std::iter::successors(Some(&nodes[at]), |node| Some(&nodes[node.parent?]));
    let mut legs: Vec<_> = chain
        .map(|node| match (&node.key, node.parent) {
            (_, None) => "$".to_owned(),
            (Some(key), _) => format!(".{}", &document[key.clone()]),
            (None, _) => format!("[{}]", node.index),
        })
        .collect();
    legs.reverse();
    legs.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn puts_typed_scalars_back_in_their_places() {
        let image = "{\"a\": [1, 0.50], \"b\\\"\": {\"c\": \"2020-01-02\"}}\0[\"4 DATE\", \"6 DECIMAL\"]";
        let [date_at, date, decimal_at, decimal] =
            ["$.\"b\\\"\".\"c\"", "2020-01-02", "$.\"a\"[1]", "0.50"].map(|part| text(part.as_bytes()));
        assert_eq!(
            rebuild(image.as_bytes(), "d").unwrap(),
            format!(
                "JSON_SET(d, {date_at}, CAST({date} AS DATE), {decimal_at}, CAST({decimal} AS DECIMAL(2, 2)))"
            )
        );
        assert_eq!(rebuild(b"\"base64:type16:AQ==\"\0[\"1 BIT\"]", "d"), None);
    }
}
