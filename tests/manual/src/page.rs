//! Finds the Rust in a page of Markdown.

/// A block with one of these is whole: it brings its own imports, and its tests are run.
const WHOLE: [&str; 4] = ["fn main(", "#[tokio::test", "#[test]", "on_every_database!"];
/// Any other tag could be a misspelt `rust`, or one with `ignore`.
const OTHER_LANGUAGES: &str =
    "bash console css diff dockerfile html http ini java js json mermaid promql proto sh sql text toml yaml";

#[derive(Debug, PartialEq)]
pub struct Block {
    /// Counts from one.
    pub fence_line: usize,
    pub code: String,
}

impl Block {
    /// A module's text, in which the code has the line numbers that it has in its page.
    pub fn source(&self) -> String {
        let code = "\n".repeat(self.fence_line) + &self.code;
        if WHOLE.iter().any(|mark| code.contains(mark)) {
            return code;
        }
        format!(
            "use crate::given::*; \
             async fn block(Given {{ tc, pool, url, http, app, order }}: Given<'_>) -> anyhow::Result<()> {{ \
             {{ {code} }}; Ok(()) }}"
        )
    }
}

/// An error begins with its line's number.
pub fn rust_blocks(page: &str) -> Result<Vec<Block>, String> {
    let (mut blocks, mut lines) = (Vec::new(), (1..).zip(page.lines()));
    while let Some((fence_line, line)) = lines.next() {
        let Some((fence, language)) = fence_of(line) else { continue };
        if language != "rust" && !OTHER_LANGUAGES.split(' ').any(|known| known == language) {
            return Err(format!("{fence_line}: tag the block with rust, or one of: {OTHER_LANGUAGES}"));
        }
        let mut code = String::new();
        loop {
            let (_, line) = lines.next().ok_or_else(|| format!("{fence_line}: the block has no end"))?;
            if fence_of(line) == Some((fence, "")) {
                break;
            }
            code.extend([line, "\n"]);
        }
        if language == "rust" {
            blocks.push(Block { fence_line, code });
        }
    }
    Ok(blocks)
}

/// A fence's marks, and its tag.
fn fence_of(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    let tag = line.trim_start_matches(['`', '~']);
    let marks = &line[..line.len() - tag.len()];
    (marks.len() >= 3).then_some((marks, tag.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rust_is_found_in_lists_too_and_keeps_its_line_numbers() {
        let page = "# Title\n````text\n```rust\nquoted\n```\n````\n- item\n  ```rust\n  first();\n  ```\n";
        let blocks = rust_blocks(page).unwrap();
        assert_eq!(blocks, [Block { fence_line: 8, code: "  first();\n".into() }]);
        assert_eq!(blocks[0].source().lines().nth(8), page.lines().nth(8));
    }

    #[test]
    fn no_block_escapes_by_its_tag() {
        for page in ["```\nx\n```", "```rust,ignore\nx\n```", "```rs\nx\n```", "~~~\nx\n~~~", "```rust\nx"] {
            assert!(rust_blocks(page).unwrap_err().starts_with("1: "), "{page}");
        }
    }
}
