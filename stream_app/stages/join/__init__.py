"""The join of impressions with outcomes, at three levels: visitor, user and account.

Every impression is stored with its visitor. In each round, those of a visitor who has a user are lent to that
user's shard, and on to the account's if the pool counts accounts. The last level to get an impression sees all of
that person's, so it alone decides which are trials and what each has earned. Outcomes stay where they arrive.
"""
