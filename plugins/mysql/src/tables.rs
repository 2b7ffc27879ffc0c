//! Which tables are captured.

use globset::{GlobBuilder, GlobMatcher};

/// The servers' own databases, which hold password hashes.
const SYSTEM: [&str; 4] = ["mysql", "sys", "performance_schema", "information_schema"];

#[derive(Clone, Debug, Default)]
pub struct Tables {
    pub included: Vec<TablePattern>,
    pub excluded: Vec<TablePattern>,
}

/// `DATABASE.TABLE`, each a glob, in any letter case.
#[derive(Clone, Debug)]
pub struct TablePattern {
    database: GlobMatcher,
    table: GlobMatcher,
}

impl std::str::FromStr for TablePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let glob = |part| GlobBuilder::new(part).case_insensitive(true).build().ok();
        let is_regex = text.contains(['\\', '|', '^']) || text.contains("..");
        let parts =
            text.split_once('.').filter(|(a, b)| !a.is_empty() && !b.is_empty() && !is_regex);
        let (database, table) = parts.and_then(|(a, b)| glob(a).zip(glob(b))).ok_or(format!(
            "`{text}` is not DATABASE.TABLE with * and ? as wildcards, such as shop.* or *.order_*"
        ))?;
        Ok(Self { database: database.compile_matcher(), table: table.compile_matcher() })
    }
}

impl Tables {
    pub fn captures(&self, database: &str, table: &str) -> bool {
        let fits = |pattern: &TablePattern| pattern.table.is_match(table);
        self.decide(database, fits, fits)
    }

    /// Whether a table of the database could be captured.
    pub fn captures_some_of(&self, database: &str) -> bool {
        self.decide(database, |_| true, |pattern| pattern.table.glob().glob() == "*")
    }

    fn decide(
        &self,
        database: &str,
        includes: impl Fn(&TablePattern) -> bool,
        excludes: impl Fn(&TablePattern) -> bool,
    ) -> bool {
        let is_system = SYSTEM.contains(&database);
        let names = |pattern: &&TablePattern| match is_system {
            true => pattern.database.glob().glob().eq_ignore_ascii_case(database),
            false => pattern.database.is_match(database),
        };
        (self.included.is_empty() && !is_system || self.included.iter().filter(names).any(includes))
            && !self.excluded.iter().any(|it| it.database.is_match(database) && excludes(it))
    }

    /// A text that differs for patterns that could capture other tables.
    pub fn signature(&self) -> String {
        let listed = |patterns: &[TablePattern]| {
            let texts =
                patterns.iter().map(|it| format!("{}.{}", it.database.glob(), it.table.glob()));
            texts.collect::<Vec<_>>().join(" ")
        };
        format!("{} - {}", listed(&self.included), listed(&self.excluded))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tables(included: &str, excluded: &str) -> Tables {
        let list = |text: &str| text.split_whitespace().map(|it| it.parse().unwrap()).collect();
        Tables { included: list(included), excluded: list(excluded) }
    }

    #[test]
    fn exclusion_wins_and_system_databases_must_be_named() {
        let shop = tables("shop.* *.log_?", "shop.Secret* old.*");
        assert!(shop.captures("shop", "item") && shop.captures("crm", "log_1"));
        assert!(!shop.captures("shop2", "item") && !shop.captures("shop", "secrets"));
        assert!(shop.captures_some_of("crm") && !shop.captures_some_of("old"));
        assert!(!tables("", "").captures("mysql", "user") && !shop.captures("mysql", "log_1"));
        assert!(tables("mysql.user", "").captures("mysql", "user"));
        for bad in ["shop", r"shop\..*", ".*", "shop.[a"] {
            assert!(bad.parse::<TablePattern>().is_err(), "{bad}");
        }
    }
}
