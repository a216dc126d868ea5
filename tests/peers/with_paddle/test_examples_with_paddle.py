from doc_examples import for_each_that_needs


@for_each_that_needs("paddle")
def test_an_example_does_what_it_says(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example.run()
