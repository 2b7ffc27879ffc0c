//! `conf/article-views.yaml`, as it is.

use std::time::Duration;

use flumen_engine::testkit::eventually;

use super::databases::sqlite;
use crate::support::redis::Redis;
use crate::support::{Project, lacks};

#[test]
fn each_view_is_stored_and_counted_once_across_kills() {
    const LIVES: usize = 12;
    const EACH: usize = 1000;
    let Some(redis) = Redis::start().filter(|_| !lacks(&["sqlite3"])) else { return };
    let (project, mut random) = (Project::new(), fastrand::Rng::with_seed(3));
    project.write("agent.yaml", include_str!("../../conf/article-views.yaml"));
    let arguments = format!("-f agent.yaml -DREDIS_URL={}", redis.url());
    let query = |sql: &str| sqlite(&project.path("out/views.db"), sql);
    redis.run("XADD views * reader nobody");
    for life in 0..LIVES {
        for article in 0..4 {
            let readers: Vec<_> = (0..EACH / 4).map(|n| format!("{life}-{article}-{n}")).collect();
            redis.feed(&format!("XADD views * article a{article} reader"), &readers);
        }
        let agent = project.start(&arguments);
        if life % 3 == 2 {
            let has_new = format!("SELECT count(*) > 0 FROM views WHERE reader LIKE '{life}-%'");
            eventually("the tables are there", || {
                project.path("out/views.db").exists()
                    && query("SELECT 1 FROM sqlite_schema WHERE name = 'views'").len() == 1
            });
            eventually("a new view is stored", || query(&has_new) == ["1"]);
        } else {
            std::thread::sleep(Duration::from_millis(random.u64(..120)));
        }
        agent.kill();
    }
    project.run(&format!("agent {arguments} --once"));
    let all = LIVES * EACH;
    let stored =
        query("SELECT count(*), count(DISTINCT reader) FROM views WHERE viewed_at > '2020'");
    assert_eq!(stored, [format!("{all}\t{all}")]);
    let counts = query("SELECT * FROM article_counts ORDER BY article");
    assert_eq!(counts, ["a0", "a1", "a2", "a3"].map(|article| format!("{article}\t{}", all / 4)));
    assert_eq!(redis.pending("views"), 0);
    assert!(project.succeed(&format!("queue dump {arguments}")).contains("nobody"));
}
