from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
# For `pytest --hypothesis-profile long`: many more examples, and new ones each time.
settings.register_profile(
    "long", settings.get_profile("seeded"), max_examples=1000, derandomize=False, print_blob=True
)
settings.load_profile("seeded")
