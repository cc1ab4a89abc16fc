import feedmill as fm


def test_summary_and_json(feedmill, pictures):
    train = pictures(24)
    fm.write(train, "data", format="tfrecord", split="train")
    fm.write(train.select([5]), "data", format="tfrecord", split="test")
    out = feedmill("audit", "data").out
    assert "25 rows (train 24, test 1), compared by 'image'" in out
    assert "Leaks between splits: 1 group of 2 rows in all\n  train 5, test 0\n" in out
    assert "test has no row of" in out and "leaves out 1 row" in out
    report = feedmill("audit", "data", "--json").json
    assert report == fm.audit("data").as_dict()
    assert report["leaks"] == [[{"split": "train", "row": 5}, {"split": "test", "row": 0}]]
    assert feedmill("audit", "data", "--json", "--split", "train").json["ok"]
    assert len(feedmill("audit", "data", "--json", "--column", "label").json["duplicates"]) == 4


def test_the_summary_stays_short_and_cannot_steer_the_terminal(feedmill):
    fm.write({"text": [str(n % 500) for n in range(5000)], "a\x1b[2J": [0] * 5000}, "a.csv")
    out = feedmill("audit", "a.csv").out
    assert "500 groups of 5,000 rows" in out and "row 0, row 500, row 1000 and 7 more" in out
    assert len(out.splitlines()) < 15 and "\x1b" not in out
