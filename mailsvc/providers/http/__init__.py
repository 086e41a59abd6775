"""Providers that send through a vendor's HTTPS API, one file for each vendor.

`provider` is what they all do, on the connections of `pool`. `content` fits a message to an API.
Listing the kinds imports every file here, so botocore is imported only when SES is used.
"""
