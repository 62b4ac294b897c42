"""The `clouds.do` section of config.yaml."""

from pydantic import Field, field_validator

from catalog.config.ending_key import EndingKeySettings


class DigitalOceanSettings(EndingKeySettings):
    vpcs: dict[str, str] = Field(default_factory=dict)  # the UUID of a VPC, by region

    @field_validator("vpcs")
    @classmethod
    def _by_regions_own_names(cls, vpcs: dict[str, str]) -> dict[str, str]:
        return {region.lower(): vpc for region, vpc in vpcs.items()}


SETTINGS = DigitalOceanSettings
